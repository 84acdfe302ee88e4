#include "misrank/metrics/detection.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <atomic>
#include <cmath>

namespace misrank {

float match_threshold(const Gallery& gallery, const std::function<std::vector<int64_t>(int64_t)>& copies, double rate) {
  const int64_t size = gallery.size();
  const int64_t count = std::clamp<int64_t>((int64_t{1} << 25) / size, 1, size);
  const auto item = [&](int64_t query) { return query * size / count; };
  std::vector<at::Tensor> queries(count);
  for (int64_t query = 0; query < count; ++query) queries[query] = gallery.rows(item(query), item(query) + 1);

  std::vector<float> all(count * size);
  std::atomic<int64_t> pairs = count * size;
  gallery.for_each_query(at::cat(queries), [&](int64_t query, float* similarities) {
    const std::vector<int64_t> same = copies(item(query));
    for (const int64_t copy : same) similarities[copy] = -INFINITY;
    pairs -= std::ssize(same);
    std::copy_n(similarities, size, all.begin() + query * size);
  });
  const auto allowed = static_cast<int64_t>(rate * static_cast<double>(pairs) + 1e-9);
  std::ranges::nth_element(all, all.begin() + allowed, std::greater());
  return all[allowed];
}

}  // namespace misrank
