#include "misrank/nn/layout.h"

#include <ATen/ATen.h>

#include "misrank/kernels/kernels.h"

namespace misrank::nn {

at::Tensor align(const at::Tensor& tensor, int64_t dimension) {
  const int64_t excess = tensor.size(dimension) % kernels::alignment;
  if (excess == 0) return tensor;
  std::vector<int64_t> padding(2 * (tensor.dim() - dimension));
  padding.back() = kernels::alignment - excess;
  return at::constant_pad_nd(tensor, padding);
}

Sublayer fold(Sublayer weights) {
  if (weights.norm) {
    const at::Tensor shift = at::mv(weights.inner.weight, weights.norm->shift);
    weights.inner = {weights.inner.weight * weights.norm->scale,
                     weights.inner.bias.defined() ? weights.inner.bias + shift : shift};
  }
  if (weights.gain.defined()) {
    weights.outer = {weights.outer.weight * weights.gain.unsqueeze(1), weights.outer.bias * weights.gain};
  }
  return weights;
}

Sublayer align_heads(Sublayer weights, int64_t heads) {
  const int64_t width = weights.outer.weight.size(0);
  const int64_t head_width = width / heads;
  const auto prepare = [&](const at::Tensor& rows) {
    return align(rows.reshape({3, heads, head_width, -1}), 2).flatten(0, 2);
  };
  weights.inner.weight = prepare(weights.inner.weight);
  if (weights.inner.bias.defined()) weights.inner.bias = prepare(weights.inner.bias).squeeze(1);
  weights.outer.weight = align(weights.outer.weight.reshape({width, heads, head_width}), 2).flatten(1);
  return weights;
}

at::Tensor to_pixels(const at::Tensor& images, at::ScalarType type) {
  return images.detach().permute({0, 2, 3, 1}).to(type).contiguous();
}

at::Tensor to_images(const at::Tensor& pixels) { return pixels.permute({0, 3, 1, 2}); }

at::Tensor stacked_weight(const ConvNorm& conv, int64_t block) {
  if (block == 1) return align(conv.weight, 1);
  const int64_t before = divide_up(conv.padding(), block) * block - conv.padding();
  const int64_t after = divide_up(before + conv.weight.size(2), block) * block - before - conv.weight.size(2);
  return align(at::pixel_unshuffle(at::constant_pad_nd(conv.weight, {before, after, before, after}), block), 1);
}

}  // namespace misrank::nn
