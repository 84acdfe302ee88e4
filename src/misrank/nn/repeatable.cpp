#include "misrank/nn/repeatable.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include "misrank/nn/autograd.h"

namespace misrank::nn {
namespace {

/// With an `excess` of rows and columns, it is the transposed convolution.
at::Tensor convolve(const Convolution& conv, const at::Tensor& input, const at::Tensor& bias,
                    std::optional<Extent> excess = {}) {
  return at::_convolution(input, conv.weight, bias, {conv.stride, conv.stride}, {conv.padding, conv.padding}, {1, 1},
                          excess.has_value(), excess.value_or(Extent{}), /*groups=*/1, /*benchmark=*/false,
                          /*deterministic=*/true, /*cudnn_enabled=*/true, /*allow_tf32=*/false);
}

}  // namespace

at::Tensor Convolution::operator()(const at::Tensor& images, const at::Tensor& bias) const {
  if (images.is_cpu() || weight.requires_grad()) return convolve(*this, images, bias);
  return with_gradient(images, convolve(*this, images.detach(), bias),
                       [*this, extent = Extent{images.size(2), images.size(3)}](const at::Tensor& gradient) {
                         return backward(gradient, extent);
                       });
}

at::Tensor Convolution::backward(const at::Tensor& gradient, Extent extent) const {
  const auto unread = [&](int64_t side) { return (side + 2 * padding - weight.size(2)) % stride; };
  return convolve(*this, gradient, {}, Extent{unread(extent[0]), unread(extent[1])});
}

at::Tensor attention(const at::Tensor& queries, const at::Tensor& keys, const at::Tensor& values, bool causal) {
  if (queries.is_cpu()) return at::scaled_dot_product_attention(queries, keys, values, {}, 0, causal);
  // In bf16, cuDNN would build a new kernel for each shape.
  const auto exact = [](const at::Tensor& input) { return input.detach().to(at::kFloat); };
  const at::Tensor mixed = at::scaled_dot_product_attention(exact(queries), exact(keys), exact(values), {}, 0, causal);
  // The weights are worked out again, so that only one layer's are in memory at a time.
  const auto backward = [=](const at::Tensor& gradient) {
    const at::AutoGradMode mode(true);
    std::vector inputs{queries.detach(), keys.detach(), values.detach()};
    for (at::Tensor& input : inputs) input.requires_grad_();
    const auto again = at::_scaled_dot_product_attention_math(inputs[0], inputs[1], inputs[2], {}, 0, causal);
    return gradients(std::get<0>(again) * gradient, inputs);
  };
  return with_gradients({queries, keys, values}, mixed.to(queries.scalar_type()), backward);
}

at::Tensor bilinear(const at::Tensor& images, at::IntArrayRef size, bool align_corners, std::optional<double> scale) {
  if (images.is_cpu() || !tracks_gradient(images)) {
    return at::upsample_bilinear2d(images, size, align_corners, scale, scale);
  }
  const auto backward = [=, from = Extent{images.size(2), images.size(3)}](const at::Tensor& gradient) {
    const auto weights = [&](int64_t axis) {  // [from, to]
      const at::Tensor pixels = at::eye(from[axis], gradient.options()).unsqueeze(0).unsqueeze(0);
      return at::upsample_bilinear2d(pixels, {from[axis], gradient.size(2 + axis)}, align_corners, {}, scale)[0][0];
    };
    return weights(0).matmul(gradient.matmul(weights(1).t()));
  };
  return with_gradient(images, bilinear(images.detach(), size, align_corners, scale), backward);
}

at::Tensor sum_rows(const at::Tensor& rows, const at::Tensor& owners, int64_t groups) {
  return (at::arange(groups, owners.options()).unsqueeze(1) == owners).to(rows.scalar_type()).mm(rows);
}

}  // namespace misrank::nn
