// The tuned linear layer and the two transformer sublayers.

#include <ATen/ATen.h>

#include <cmath>

#include "misrank/nn/autograd.h"
#include "misrank/nn/damping.h"
#include "misrank/nn/tuned/packed.h"
#include "misrank/nn/tuned/units.h"

namespace misrank::nn::tuned {
namespace {

at::Tensor as_operands(const at::Tensor& rows, at::ScalarType type) {
  return align(rows.detach().to(type), 1).contiguous();
}

/// The norm, the two products and the residual of a sublayer. The caller supplies what stands between the products.
class Frame {
 public:
  /// What the backward pass keeps of the input.
  struct Normal {
    at::Tensor rows;    // operands: the inner product's input
    at::Tensor scales;  // undefined without a norm
  };

  Frame(const Sublayer& folded, const Execution& execution)
      : kernels(*execution.kernels()),
        type(execution.operand_type()),
        inner(folded.inner, execution, true),
        outer_(folded.outer, execution, true),
        epsilon_(folded.norm ? std::optional(static_cast<float>(folded.norm->epsilon)) : std::nullopt) {}

  Normal enter(const at::Tensor& input) const {
    if (!epsilon_) return {as_operands(input, type), {}};
    Normal normal{at::empty(input.sizes(), type), at::empty({input.size(0)})};
    kernels.normalize(input.data_ptr<float>(), input.size(0), input.size(1), *epsilon_, normal.rows.data_ptr(),
                      normal.scales.data_ptr<float>());
    return normal;
  }

  at::Tensor leave(const at::Tensor& mixed, const at::Tensor& input) const {
    return outer_.forward(mixed, at::kFloat, {.addend = input.data_ptr<float>()});
  }

  at::Tensor leave_backward(const at::Tensor& gradient, const kernels::Epilogue& epilogue = {}) const {
    return outer_.backward(as_operands(gradient, type), type, epilogue);
  }

  at::Tensor enter_backward(const at::Tensor& inner_gradient, const Normal& normal, const at::Tensor& gradient) const {
    const at::Tensor residual = gradient.contiguous();
    if (!epsilon_) return inner.backward(inner_gradient, at::kFloat, {.addend = residual.data_ptr<float>()});
    at::Tensor result = inner.backward(inner_gradient, at::kFloat);
    kernels.normalize_backward(result.data_ptr<float>(), normal.rows.data_ptr(), normal.scales.data_ptr<float>(),
                               residual.data_ptr<float>(), result.size(0), result.size(1));
    return result;
  }

  const kernels::Kernels& kernels;
  at::ScalarType type;
  PackedAffine inner;

 private:
  PackedAffine outer_;
  std::optional<float> epsilon_;
};

}  // namespace

Layer linear(const Affine& weights, const Execution& execution) {
  return [packed = std::make_shared<const PackedAffine>(weights, execution, false), type = execution.operand_type(),
          inputs = weights.weight.size(1), outputs = weights.weight.size(0)](const at::Tensor& input) {
    const at::Tensor output = packed->forward(as_operands(input, type), at::kFloat).slice(1, 0, outputs);
    return with_gradient(input, output, [=](const at::Tensor& gradient) {
      return packed->backward(as_operands(gradient, type), at::kFloat).slice(1, 0, inputs);
    });
  };
}

Layer mlp_sublayer(const Sublayer& weights, Activation activation, const Execution& execution) {
  TORCH_CHECK(activation != Activation::none && activation != Activation::relu, "the MLP expects a GELU");
  return [frame = std::make_shared<const Frame>(fold(weights), execution), activation](const at::Tensor& input) {
    const at::Tensor x = input.detach().contiguous();
    const Frame::Normal normal = frame->enter(x);
    const at::Tensor slope =
        tracks_gradient(input) ? at::empty({x.size(0), frame->inner.outputs()}, frame->type) : at::Tensor();
    const at::Tensor hidden =
        frame->inner.forward(normal.rows, frame->type, {.activation = activation, .slope = data_or_null(slope)});
    return with_gradient(input, frame->leave(hidden, x), [=](const at::Tensor& gradient) {
      return frame->enter_backward(frame->leave_backward(gradient, {.factor = slope.data_ptr()}), normal, gradient);
    });
  };
}

SequenceLayer attention_sublayer(const Sublayer& weights, int64_t heads, bool causal, const Execution& execution) {
  const auto frame = std::make_shared<const Frame>(align_heads(fold(weights), heads), execution);
  const int64_t head_width = weights.outer.weight.size(0) / heads;
  const auto describe = [=](const at::Tensor& qkv, const Sequences& sequences) {
    return kernels::Attention{.qkv = qkv.data_ptr(),
                              .starts = sequences.starts().data(),
                              .sequences = sequences.count(),
                              .heads = heads,
                              .head_width = qkv.size(1) / (3 * heads),
                              .scale = 1 / std::sqrt(static_cast<float>(head_width)),
                              .causal = causal};
  };
  return [=](const at::Tensor& input, const Sequences& sequences) {
    TORCH_CHECK(input.size(0) == sequences.starts().back(), "the sequences do not cover the tokens");
    const at::Tensor x = input.detach().contiguous();
    const Frame::Normal normal = frame->enter(x);
    const at::Tensor qkv = frame->inner.forward(normal.rows, frame->type);
    const at::Tensor mixed = at::empty({qkv.size(0), qkv.size(1) / 3}, frame->type);
    frame->kernels.attend(describe(qkv, sequences), mixed.data_ptr());
    const at::Tensor shares = Damping::shares_for(sequences);
    return with_gradient(input, frame->leave(mixed, x), [=](const at::Tensor& gradient) {
      const at::Tensor mixed_gradient = frame->leave_backward(gradient);
      const at::Tensor qkv_gradient = at::empty_like(qkv);
      frame->kernels.attend_backward(describe(qkv, sequences), mixed_gradient.data_ptr(), qkv_gradient.data_ptr());
      if (shares.defined()) damp_scores(qkv_gradient, shares);
      return frame->enter_backward(qkv_gradient, normal, gradient);
    });
  };
}

}  // namespace misrank::nn::tuned
