#pragma once

#include "misrank/metrics/ranks.h"

namespace misrank {

/// A query's `depth` nearest gallery items, in no order. Those that tie with the first one left out are left out
/// too.
std::vector<int32_t> shortlist(const float* similarities, int64_t gallery, int64_t depth);
/// `answers` is needed only if it replaces similarities.
std::vector<std::vector<int32_t>> shortlists(const at::Tensor& queries, const Gallery& gallery, int64_t depth,
                                             const std::function<Answers(int64_t query)>& answers = {});

/// As `search`, but a query's shortlist comes first, ordered by `score`, which is given the cosine. The rest follow by
/// their cosines. A ranking's similarity is still a cosine.
using Rescore = std::function<float(int64_t query, int64_t item, float cosine)>;
std::vector<Ranking> search_and_rerank(const at::Tensor& queries, const Gallery& gallery,
                                       const std::function<Answers(int64_t query)>& answers, int64_t depth,
                                       const Rescore& score);

}  // namespace misrank
