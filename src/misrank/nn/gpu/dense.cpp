// The two transformer sublayers.

#include <ATen/ATen.h>

#include <cmath>

#include "misrank/cuda/attention.h"
#include "misrank/cuda/rows.h"
#include "misrank/nn/autograd.h"
#include "misrank/nn/damping.h"
#include "misrank/nn/gpu/units.h"
#include "misrank/nn/layout.h"

namespace misrank::nn::gpu {
namespace {

using Normal = cuda::RowKernels::Normal;

/// The norm, the two products and the residual of a sublayer. The caller supplies what stands between the products.
class Frame {
 public:
  explicit Frame(const Sublayer& folded)
      : kernels(folded.inner.weight.device()),
        inner(align(folded.inner.weight, 0).to(at::kBFloat16).contiguous().t()),
        inner_bias(folded.inner.bias.defined() ? align(folded.inner.bias, 0).contiguous()
                                               : inner.new_zeros({inner.size(1)}, at::kFloat)),
        outer_(align(folded.outer.weight, 1).to(at::kBFloat16).contiguous().t()),
        outer_bias_(folded.outer.bias),
        epsilon_(folded.norm ? std::optional(static_cast<float>(folded.norm->epsilon)) : std::nullopt) {}

  Normal enter(const at::Tensor& input) const {
    return epsilon_ ? kernels.normalize(input, *epsilon_) : Normal{input.to(at::kBFloat16), {}};
  }

  at::Tensor leave(const at::Tensor& mixed, const at::Tensor& input) const {
    return kernels.add(input, mixed.mm(outer_), outer_bias_);
  }

  at::Tensor leave_backward(const at::Tensor& gradient) const { return gradient.to(at::kBFloat16).mm(outer_.t()); }

  at::Tensor enter_backward(const at::Tensor& inner_gradient, const Normal& normal, const at::Tensor& gradient) const {
    const at::Tensor product = inner_gradient.mm(inner.t());
    return epsilon_ ? kernels.normalize_backward(product, normal, gradient.contiguous())
                    : kernels.add(gradient.contiguous(), product);
  }

  cuda::RowKernels kernels;
  at::Tensor inner;  // [inputs, outputs], as `outer_` is
  at::Tensor inner_bias;

 private:
  at::Tensor outer_;
  at::Tensor outer_bias_;
  std::optional<float> epsilon_;
};

}  // namespace

Layer mlp_sublayer(const Sublayer& weights, Activation activation) {
  TORCH_CHECK(activation != Activation::none && activation != Activation::relu, "the MLP expects a GELU");
  return [frame = std::make_shared<const Frame>(fold(weights)), activation](const at::Tensor& input) {
    const at::Tensor x = input.detach().contiguous();
    const Normal normal = frame->enter(x);
    const at::Tensor product = normal.rows.mm(frame->inner);
    const at::Tensor hidden = frame->kernels.activate(product, frame->inner_bias, activation);
    return with_gradient(input, frame->leave(hidden, x), [=](const at::Tensor& gradient) {
      const at::Tensor hidden_gradient = frame->leave_backward(gradient);
      frame->kernels.activate_backward(hidden_gradient, product, frame->inner_bias, activation);
      return frame->enter_backward(hidden_gradient, normal, gradient);
    });
  };
}

SequenceLayer attention_sublayer(const Sublayer& weights, int64_t heads, bool causal) {
  const auto frame = std::make_shared<const Frame>(align_heads(fold(weights), heads));
  const at::Tensor bias = frame->inner_bias.to(at::kBFloat16);
  const int64_t head_width = weights.outer.weight.size(0) / heads;
  const cuda::AttentionKernels kernels(heads, bias.size(0) / (3 * heads), 1 / std::sqrt(static_cast<float>(head_width)),
                                       causal, bias.device());
  return [=](const at::Tensor& input, const Sequences& sequences) {
    TORCH_CHECK(input.size(0) == sequences.starts().back(), "the sequences do not cover the tokens");
    const at::Tensor x = input.detach().contiguous();
    const Normal normal = frame->enter(x);
    const cuda::AttentionKernels::Input qkv{at::addmm(bias, normal.rows, frame->inner), sequences.starts_on(x.device()),
                                            sequences.longest()};
    const cuda::AttentionKernels::Output attended = kernels.forward(qkv);
    const at::Tensor shares = Damping::shares_for(sequences);
    return with_gradient(input, frame->leave(attended.mixed, x), [=](const at::Tensor& gradient) {
      const at::Tensor qkv_gradient = kernels.backward(frame->leave_backward(gradient), qkv, attended);
      if (shares.defined()) damp_scores(qkv_gradient, shares);
      return frame->enter_backward(qkv_gradient, normal, gradient);
    });
  };
}

}  // namespace misrank::nn::gpu
