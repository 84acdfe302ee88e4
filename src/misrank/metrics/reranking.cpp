#include "misrank/metrics/reranking.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>

namespace misrank {

std::vector<int32_t> shortlist(const float* similarities, int64_t gallery, int64_t depth) {
  float bar = -INFINITY;
  if (depth < gallery) {
    std::vector<float> order(similarities, similarities + gallery);
    std::ranges::nth_element(order, order.begin() + depth, std::greater());
    bar = order[depth];
  }
  std::vector<int32_t> items;
  for (int32_t item = 0; item < gallery; ++item) {
    if (similarities[item] > bar) items.push_back(item);
  }
  return items;
}

std::vector<std::vector<int32_t>> shortlists(const at::Tensor& queries, const Gallery& gallery, int64_t depth,
                                             const std::function<Answers(int64_t query)>& answers) {
  std::vector<std::vector<int32_t>> lists(queries.size(0));
  gallery.for_each_query(queries, [&](int64_t query, float* row) {
    if (answers) answers(query).replace_similarities(row);
    lists[query] = shortlist(row, gallery.size(), depth);
  });
  return lists;
}

std::vector<Ranking> search_and_rerank(const at::Tensor& queries, const Gallery& gallery,
                                       const std::function<Answers(int64_t query)>& answers, int64_t depth,
                                       const Rescore& score) {
  std::vector<Ranking> rankings(queries.size(0));
  gallery.for_each_query(queries, [&](int64_t query, float* cosines) {
    const Answers right = answers(query);
    right.replace_similarities(cosines);
    const std::vector<int32_t> items = shortlist(cosines, gallery.size(), depth);
    std::vector<float> scores(items.size());
    for (size_t i = 0; i < items.size(); ++i) scores[i] = score(query, items[i], cosines[items[i]]);
    std::vector<float> sorted = scores;
    std::ranges::sort(sorted);

    // A score becomes its place in the order, above every cosine. That keeps ties, and makes none.
    std::vector<float> keys(cosines, cosines + gallery.size());
    for (size_t i = 0; i < items.size(); ++i) {
      keys[items[i]] = static_cast<float>(2 + (std::ranges::lower_bound(sorted, scores[i]) - sorted.begin()));
    }
    rankings[query] = rank_answers(keys.data(), gallery.size(), {right.right, right.junk});
    if (right.right.empty()) return;
    rankings[query].similarity = cosines[std::ranges::max(right.right, {}, [&](int64_t item) { return keys[item]; })];
  });
  return rankings;
}

}  // namespace misrank
