#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <span>
#include <vector>

#include "misrank/nn/layers.h"

namespace misrank {

/// Embeddings to search by fp32 dot product. They are taken in chunks, so a search needs about a gigabyte at most.
class Gallery {
 public:
  /// Gives [end - begin, width].
  using Rows = std::function<at::Tensor(int64_t begin, int64_t end)>;

  Gallery(int64_t size, Rows rows);
  Gallery(const at::Tensor& rows);  // NOLINT(google-explicit-constructor)

  int64_t size() const { return size_; }
  at::Tensor rows(int64_t begin, int64_t end) const { return rows_(begin, end); }

  /// Calls `visit` with each query's similarities to the gallery, from several threads. It may change them.
  void for_each_query(const at::Tensor& queries,
                      const std::function<void(int64_t query, float* similarities)>& visit) const;

  /// Whether it is small enough to be kept packed.
  bool is_resident() const;
  /// The same similarities a chunk of the gallery at a time, in order, which packs each chunk only once.
  void for_each_chunk(
      const at::Tensor& queries,
      const std::function<void(int64_t query, int64_t first, std::span<float> similarities)>& visit) const;
  /// [queries, items], to the last bit as those two give them.
  at::Tensor similarities(const at::Tensor& queries, const std::vector<int64_t>& items) const;

 private:
  at::Tensor multiply(const at::Tensor& queries, int64_t first) const;

  int64_t size_;
  Rows rows_;
  std::vector<nn::Layer> packed_;  // every chunk, or none; they are then packed again for each block of queries
};

}  // namespace misrank
