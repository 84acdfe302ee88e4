#pragma once

#include "misrank/cuda/program.h"

namespace misrank::cuda {

/// What a convolutional network does between its convolutions, on bf16 [items, height, width, channels]. Channels are a
/// multiple of 8.
class MapKernels {
 public:
  explicit MapKernels(c10::Device device);

  /// In place: adds a float bias and any addend, and applies a ReLU.
  void finish(const at::Tensor& map, const at::Tensor& bias, const at::Tensor& addend = {}) const;

  struct Pooled {
    at::Tensor map;
    at::Tensor winners;  // bytes: the place in each window
  };
  /// With stride 2, and a `window` of 2, or of 3 with a padding of 1.
  Pooled max_pool(const at::Tensor& map, int64_t window) const;
  at::Tensor max_pool_backward(const at::Tensor& gradient, const at::Tensor& winners, int64_t window,
                               std::array<int64_t, 2> extent) const;

 private:
  Program run_;
};

}  // namespace misrank::cuda
