#pragma once

// How the tuned units, of the CPU and of the GPU, arrange their weights and maps.

#include <array>

#include "misrank/nn/weights.h"

namespace misrank::nn {

/// Height and width.
using Extent = std::array<int64_t, 2>;

inline int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

/// Pads `dimension` with zeros, up to the kernels' alignment.
at::Tensor align(const at::Tensor& tensor, int64_t dimension);

/// Moves the norm's scale and shift into the inner product, and the gain into the outer one.
Sublayer fold(Sublayer weights);

/// Widens each head with zeros to the alignment.
Sublayer align_heads(Sublayer weights, int64_t heads);

/// [items, channels, height, width] to dense [items, height, width, channels], and back. Neither copies between tuned
/// units.
at::Tensor to_pixels(const at::Tensor& images, at::ScalarType type);
at::Tensor to_images(const at::Tensor& pixels);

/// A convolution's weight for an input that has each block x block square of pixels stacked as aligned channels, which
/// turns a stride of that size into 1. A stem's three colours then fill vectors much better. The padding before the
/// input becomes `divide_up(conv.padding(), block)`.
at::Tensor stacked_weight(const ConvNorm& conv, int64_t block);

}  // namespace misrank::nn
