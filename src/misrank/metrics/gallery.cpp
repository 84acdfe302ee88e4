#include "misrank/metrics/gallery.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "misrank/base/parallel.h"

namespace misrank {
namespace {

constexpr int64_t chunk_rows = 1984;  // a power of two would put each query's similarities in the same cache sets
constexpr int64_t most_resident = int64_t{1} << 18;  // beyond it, a query's similarities overflow the cache
constexpr int64_t most_packed = int64_t{1} << 27;    // floats

// The tuned product sums every column in the same order, so equal embeddings tie exactly.
nn::Layer pack(const at::Tensor& rows) {
  return nn::linear({rows}, {.precision = nn::Precision::fp32, .gradients = false});
}

}  // namespace

Gallery::Gallery(int64_t size, Rows rows) : size_(size), rows_(std::move(rows)) {
  if (size > most_resident || size * rows_(0, 1).size(1) > most_packed) return;
  for (int64_t first = 0; first < size; first += chunk_rows) {
    packed_.push_back(pack(rows_(first, std::min(first + chunk_rows, size))));
  }
}

Gallery::Gallery(const at::Tensor& rows)
    : Gallery(rows.size(0), [rows](int64_t begin, int64_t end) { return rows.slice(0, begin, end); }) {}

bool Gallery::is_resident() const { return !packed_.empty(); }

at::Tensor Gallery::multiply(const at::Tensor& queries, int64_t first) const {
  return is_resident() ? packed_[first / chunk_rows](queries)
                       : pack(rows_(first, std::min(first + chunk_rows, size_)))(queries);
}

void Gallery::for_each_query(const at::Tensor& queries,
                             const std::function<void(int64_t query, float* similarities)>& visit) const {
  // Packing again is worth it only for many queries at once.
  const int64_t block = std::max<int64_t>((is_resident() ? 1 << 23 : 1 << 27) / size_, 48);
  const at::Tensor similarities = at::empty({std::min(block, queries.size(0)), size_});
  for (int64_t first = 0; first < queries.size(0); first += block) {
    const at::Tensor some = queries.slice(0, first, first + block);
    for (int64_t item = 0; item < size_; item += chunk_rows) {
      const at::Tensor part = multiply(some, item);
      similarities.narrow(0, 0, part.size(0)).narrow(1, item, part.size(1)).copy_(part);
    }
    for_each_index(some.size(0), [&](int64_t i) { visit(first + i, similarities.data_ptr<float>() + i * size_); });
  }
}

void Gallery::for_each_chunk(
    const at::Tensor& queries,
    const std::function<void(int64_t query, int64_t first, std::span<float> similarities)>& visit) const {
  for (int64_t first = 0; first < size_; first += chunk_rows) {
    const at::Tensor part = multiply(queries, first);
    for_each_index(part.size(0), [&, values = part.data_ptr<float>(), stride = part.stride(0),
                                  count = static_cast<size_t>(part.size(1))](int64_t query) {
      visit(query, first, {values + query * stride, count});
    });
  }
}

at::Tensor Gallery::similarities(const at::Tensor& queries, const std::vector<int64_t>& items) const {
  std::vector<at::Tensor> chosen;
  chosen.reserve(items.size());
  for (const int64_t item : items) chosen.push_back(rows_(item, item + 1));
  return pack(at::cat(chosen))(queries).contiguous();
}

}  // namespace misrank
