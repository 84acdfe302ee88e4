#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string>
#include <vector>

#include "misrank/metrics/ranks.h"

namespace misrank {

/// One labelled search, as a function of one attacked image. Its candidates are the `rows`, and then the
/// `fixed_scores`.
struct RankingProblem {
  /// [candidates, width]: a row's score is its dot product with the image's embedding. If this is undefined, the scores
  /// are the image's class scores.
  at::Tensor rows = {};
  /// Of candidates that the image does not affect: the other images, when the query is a caption.
  at::Tensor fixed_scores = {};
  Answers answers = {};                  // as indices of candidates
  std::optional<float> threshold = {};   // of copy detection
  std::vector<std::string> texts = {};   // of the `rows`, if the model is to re-rank them
  std::vector<float> fixed_logits = {};  // then also of the fixed candidates, where they can be in the shortlist
};

}  // namespace misrank
