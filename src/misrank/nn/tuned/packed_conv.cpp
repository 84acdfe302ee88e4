#include "misrank/nn/tuned/packed_conv.h"

#include <ATen/ATen.h>

namespace misrank::nn::tuned {
namespace {

/// `onto`, or else new memory. The epilogue is set to match.
at::Tensor result_for(at::IntArrayRef shape, const at::Tensor& input, const at::Tensor& onto,
                      kernels::Epilogue& epilogue) {
  TORCH_CHECK(!onto.defined() || onto.sizes() == shape, "a shortcut does not fit its block");
  at::Tensor result = onto.defined() ? onto : at::empty(shape, input.options());
  epilogue.addend = data_or_null(onto);
  epilogue.output = result.data_ptr();
  return result;
}

}  // namespace

at::Tensor bits_for(int64_t values, bool gradients) {
  return gradients ? at::empty({values / 8}, at::kByte) : at::Tensor();
}

PackedConv::PackedConv(const ConvNorm& conv, const Execution& execution, int64_t block)
    : full_stride_(conv.stride), stride_(conv.stride / block), padding_(divide_up(conv.padding(), block)) {
  const ConvNorm folded = conv.folded();
  bias_ = folded.bias.contiguous();
  const at::Tensor weight = to_pixels(stacked_weight(folded, block), execution.operand_type());
  size_ = weight.size(1);  // of [outputs, size, size, inputs]
  forward_ = PackedMatrix(weight.flatten(1).t(), *execution.kernels(), forward_rounding(execution, Rounding::plain));

  backward_.resize(stride_ * stride_);
  if (!execution.gradients) return;
  for (int64_t i = 0; i < stride_ * stride_; ++i) {
    const at::Tensor taps = weight.slice(1, phase(i / stride_).first_tap, size_, stride_)
                                .slice(2, phase(i % stride_).first_tap, size_, stride_);
    backward_[i] = PackedMatrix(taps.flip({1, 2}).permute({1, 2, 0, 3}).flatten(0, 2), *execution.kernels(),
                                backward_rounding(execution));
  }
}

PackedConv::Phase PackedConv::phase(int64_t remainder) const {
  const int64_t first_tap = (remainder + padding_) % stride_;
  const int64_t taps = divide_up(size_ - first_tap, stride_);
  return {first_tap, taps, (remainder + padding_) / stride_ - (taps - 1)};
}

Extent PackedConv::output_extent(Extent input) const {
  return {divide_up(input[0], full_stride_), divide_up(input[1], full_stride_)};
}

at::Tensor PackedConv::forward(const at::Tensor& input, Extent extent, kernels::Epilogue epilogue,
                               const at::Tensor& onto) const {
  at::Tensor output = result_for({input.size(0), extent[0], extent[1], forward_.columns()}, input, onto, epilogue);
  epilogue.bias = bias_.data_ptr<float>();
  const auto axis = [&](int64_t dimension) {
    return kernels::Axis{.input_size = input.size(dimension),
                         .output_size = output.size(dimension),
                         .positions = output.size(dimension),
                         .taps = size_,
                         .stride = stride_,
                         .offset = -padding_};
  };
  forward_.multiply({.input = input.data_ptr(),
                     .items = input.size(0),
                     .depth = input.size(3),
                     .y = axis(1),
                     .x = axis(2),
                     .epilogue = epilogue});
  return output;
}

at::Tensor PackedConv::backward(const at::Tensor& gradient, Extent extent, kernels::Epilogue epilogue,
                                const at::Tensor& onto) const {
  at::Tensor result =
      result_for({gradient.size(0), extent[0], extent[1], backward_[0].columns()}, gradient, onto, epilogue);
  const auto axis = [&](int64_t dimension, int64_t remainder) {
    return kernels::Axis{.input_size = gradient.size(dimension),
                         .output_size = result.size(dimension),
                         .positions = divide_up(result.size(dimension) - remainder, stride_),
                         .taps = phase(remainder).taps,
                         .offset = phase(remainder).offset,
                         .output_stride = stride_,
                         .output_offset = remainder};
  };
  for (int64_t i = 0; i < stride_ * stride_; ++i) {
    if (onto.defined() && phase(i / stride_).taps * phase(i % stride_).taps == 0) continue;
    backward_[i].multiply({.input = gradient.data_ptr(),
                           .items = gradient.size(0),
                           .depth = gradient.size(3),
                           .y = axis(1, i / stride_),
                           .x = axis(2, i % stride_),
                           .epilogue = epilogue});
  }
  return result;
}

}  // namespace misrank::nn::tuned
