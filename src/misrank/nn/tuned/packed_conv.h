#pragma once

#include <vector>

#include "misrank/nn/tuned/packed.h"

namespace misrank::nn::tuned {

/// Room for one bit for each of `values`, or nothing where no gradient is wanted.
at::Tensor bits_for(int64_t values, bool gradients);

/// A convolution with its batch norm folded in. Images are contiguous operands [items, height, width, channels].
class PackedConv {
 public:
  /// `block` is as in `stacked_weight`.
  PackedConv(const ConvNorm& conv, const Execution& execution, int64_t block = 1);

  /// The output's size, for an input of that size before any stacking.
  Extent output_extent(Extent input) const;

  int64_t outputs() const { return forward_.columns(); }

  /// Both take the extent of their result, and an epilogue for it with no bias, addend or output. If `onto` is defined
  /// it is the addend, and is overwritten with the result. Backward, positions that no tap reaches then stay as they
  /// are.
  at::Tensor forward(const at::Tensor& input, Extent extent, kernels::Epilogue epilogue,
                     const at::Tensor& onto = {}) const;
  at::Tensor backward(const at::Tensor& gradient, Extent extent, kernels::Epilogue epilogue,
                      const at::Tensor& onto = {}) const;

 private:
  /// The input positions with one remainder modulo the stride. Backward, they are a convolution with stride 1.
  struct Phase {
    int64_t first_tap;
    int64_t taps;
    int64_t offset;
  };
  Phase phase(int64_t remainder) const;

  int64_t full_stride_;
  int64_t size_;
  int64_t stride_;
  int64_t padding_;
  at::Tensor bias_;
  PackedMatrix forward_;
  std::vector<PackedMatrix> backward_;  // [stride, stride] phases
};

}  // namespace misrank::nn::tuned
