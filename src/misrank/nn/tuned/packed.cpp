#include "misrank/nn/tuned/packed.h"

#include <ATen/ATen.h>

#include "misrank/base/random.h"

namespace misrank::nn::tuned {
namespace {

/// Beyond this, a sum of levels could overflow.
constexpr int64_t deepest_int8 = INT32_MAX / (255 * 127);

/// An input that the weights hardly use may be huge, and one that they lean on tiny, so each is multiplied by the root
/// of its weights' size. That needs no data. Random signs keep the rotation from piling up the inputs' mean.
at::Tensor balance_for(const at::Tensor& matrix) {
  constexpr int64_t enough_columns = 256;
  const int64_t apart = std::max<int64_t>(1, matrix.size(1) / enough_columns);
  const at::Tensor squares = matrix.t().slice(0, 0, matrix.size(1), apart).to(at::kFloat).square();
  const at::Tensor sizes = (squares / squares.sum(1, true).clamp_min(1e-30)).sum(0).sqrt();
  const at::Tensor balance = (sizes / sizes.mean().clamp_min(1e-30) + 0.1).sqrt() * Random(0).signs(sizes.sizes());
  return at::constant_pad_nd(balance, {0, -matrix.size(0) & (kernels::rotation - 1)});
}

}  // namespace

PackedMatrix::PackedMatrix(const at::Tensor& matrix, const kernels::Kernels& kernels, Rounding rounding)
    : kernels_(&kernels),
      packed_(at::empty({matrix.numel()}, matrix.options())),
      coarse_(rounding == Rounding::coarse),
      depth_(matrix.size(0)),
      columns_(matrix.size(1)) {
  if (matrix.t().is_contiguous()) {
    kernels.pack_transposed(matrix.data_ptr(), depth_, columns_, packed_.data_ptr());
  } else {
    kernels.pack(matrix.contiguous().data_ptr(), depth_, columns_, packed_.data_ptr());
  }
  if (rounding == Rounding::none || depth_ == 0 || depth_ > deepest_int8) return;

  if (rounding == Rounding::rotated) balance_ = balance_for(matrix);
  scales_ = at::empty({2, columns_});
  const at::Tensor levels = at::empty({balance_.defined() ? balance_.size(0) : depth_, columns_}, at::kChar);
  kernels.quantize(packed_.data_ptr(), depth_, columns_, quantization(), levels.data_ptr());
  packed_ = levels;
}

kernels::Quantization PackedMatrix::quantization() const {
  if (!scales_.defined()) return {};
  auto* scales = scales_.data_ptr<float>();
  return {scales, scales + columns_, static_cast<const float*>(data_or_null(balance_)), coarse_};
}

void PackedMatrix::multiply(kernels::Product product) const {
  TORCH_CHECK(packed_.defined(), "this model was built without gradients");
  TORCH_CHECK(product.y.taps * product.x.taps * product.depth == depth_, "an input of width ", product.depth,
              " does not fit this layer");
  product.weights = packed_.data_ptr();
  product.columns = columns_;
  product.quantization = quantization();
  kernels_->multiply(product);
}

at::Tensor PackedMatrix::multiply(const at::Tensor& input, at::ScalarType type, kernels::Epilogue epilogue) const {
  at::Tensor output = at::empty({input.size(0), columns_}, type);
  epilogue.output = output.data_ptr();
  epilogue.float_output = type == at::kFloat;
  multiply({.input = input.data_ptr(), .items = input.size(0), .depth = input.size(1), .epilogue = epilogue});
  return output;
}

PackedAffine::PackedAffine(const Affine& weights, const Execution& execution, bool large) {
  const kernels::Kernels& kernels = *execution.kernels();
  const at::Tensor weight = align(align(weights.weight.to(execution.operand_type()), 0), 1);
  forward_ = PackedMatrix(weight.t(), kernels, large ? forward_rounding(execution, Rounding::rotated) : Rounding::none);
  if (execution.gradients) {
    backward_ = PackedMatrix(weight, kernels, large ? backward_rounding(execution) : Rounding::none);
  }
  if (weights.bias.defined()) bias_ = align(weights.bias, 0).contiguous();
}

at::Tensor PackedAffine::forward(const at::Tensor& input, at::ScalarType type, kernels::Epilogue epilogue) const {
  epilogue.bias = static_cast<const float*>(data_or_null(bias_));
  return forward_.multiply(input, type, epilogue);
}

}  // namespace misrank::nn::tuned
