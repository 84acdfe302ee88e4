#pragma once

// ATen's operators, in forms that give the same bits on every run on a GPU too. Its own gradients there add in any
// order, and round fp32 to TF32, unless flags of the whole process say otherwise. A signed step turns the least such
// difference into another image, so a run would not continue to the same files.

#include <optional>

#include "misrank/nn/layout.h"

namespace misrank::nn {

/// On [items, channels, height, width].
struct Convolution {
  at::Tensor weight;
  int64_t stride = 1;
  int64_t padding = 0;

  /// `bias` may be undefined.
  at::Tensor operator()(const at::Tensor& images, const at::Tensor& bias = {}) const;
  /// The gradient of an input of that size.
  at::Tensor backward(const at::Tensor& gradient, Extent extent) const;
};

/// Scaled dot-product attention, on [sequences, heads, tokens, width].
at::Tensor attention(const at::Tensor& queries, const at::Tensor& keys, const at::Tensor& values, bool causal = false);

/// Resizes images, with `upsample_bilinear2d`'s options.
at::Tensor bilinear(const at::Tensor& images, at::IntArrayRef size, bool align_corners = false,
                    std::optional<double> scale = {});

/// [rows, width] to [groups, width], by each row's group.
at::Tensor sum_rows(const at::Tensor& rows, const at::Tensor& owners, int64_t groups);

}  // namespace misrank::nn
