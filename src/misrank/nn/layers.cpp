#include "misrank/nn/layers.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <span>

#include "misrank/cuda/attention.h"
#include "misrank/kernels/kernels.h"
#include "misrank/nn/autograd.h"
#include "misrank/nn/damping.h"
#include "misrank/nn/gpu/units.h"
#include "misrank/nn/repeatable.h"
#include "misrank/nn/tuned/units.h"
#include "misrank/nn/watch.h"

namespace misrank::nn {
namespace {

bool aligned(int64_t size) { return size % kernels::alignment == 0; }

/// Unaligned inputs, such as the three colours, are allowed only into a first block that is not residual.
bool aligned(std::span<const ConvBlock> blocks) {
  const ConvBlock& first = blocks.front();
  if (first.residual && !aligned(first.path.front().weight.size(1))) return false;
  return std::ranges::all_of(blocks, [](const ConvBlock& block) {
    return std::ranges::all_of(block.path, [](const ConvNorm& conv) { return aligned(conv.weight.size(0)); });
  });
}

bool aligned(const ConvNorm& conv) { return aligned(conv.weight.size(0)) && aligned(conv.weight.size(1)); }

Layer plain_linear(const Affine& weights, at::ScalarType type) {
  return [weight = weights.weight.to(type), bias = weights.bias](const at::Tensor& input) {
    const at::Tensor product = at::linear(input.to(weight.scalar_type()), weight).to(at::kFloat);
    return bias.defined() ? product + bias : product;
  };
}

/// `mix` is what stands between the sublayer's two products.
template <typename Mix>
auto plain_sublayer(const Sublayer& weights, at::ScalarType type, Mix mix) {
  return [norm = weights.norm, inner = plain_linear(weights.inner, type), outer = plain_linear(weights.outer, type),
          gain = weights.gain, mix](const at::Tensor& input, const auto&... context) {
    const at::Tensor normal = norm ? (*norm)(input) : input;
    if constexpr (sizeof...(context) > 0) Watch::show(Site::attention_input, normal);
    const at::Tensor change = outer(mix(inner(normal), context...));
    return input + (gain.defined() ? change * gain : change);
  };
}

/// [tokens, 3 * width] to [tokens, width]. Neighbouring sequences of one length share a call.
at::Tensor attend(const at::Tensor& qkv, const Sequences& sequences, int64_t heads, bool causal) {
  std::vector<at::Tensor> mixed;
  for (int64_t first = 0, end = 0; first < sequences.count(); first = end) {
    while (end < sequences.count() && sequences.length(end) == sequences.length(first)) ++end;
    const auto parts = qkv.slice(0, sequences.starts()[first], sequences.starts()[end])
                           .view({end - first, sequences.length(first), 3, heads, -1})
                           .transpose(1, 3)
                           .unbind(2);
    const at::Tensor values = attention(parts[0], parts[1], parts[2], causal);
    mixed.push_back(values.transpose(1, 2).reshape({-1, qkv.size(1) / 3}));
  }
  return at::cat(mixed);
}

at::Tensor with_damped_scores(const at::Tensor& qkv, const Sequences& sequences) {
  const at::Tensor shares = Damping::shares_for(sequences);
  if (!shares.defined()) return qkv;
  return with_gradient(qkv, qkv, [=](const at::Tensor& gradient) {
    at::Tensor damped = gradient.clone();
    damp_scores(damped, shares);
    return damped;
  });
}

/// A convolution and its norm, plus an addend if that is defined, and perhaps a ReLU.
class PlainConv {
 public:
  PlainConv(const ConvNorm& conv, const Execution& execution)
      : learns_(execution.statistics == Statistics::batch),
        // A norm that keeps its statistics costs far less on the weights than on the maps. Only the reference does not.
        conv_((conv.weight.requires_grad() || execution.tuned) && !learns_ ? conv.folded() : conv) {
    conv_.weight = conv_.weight.to(execution.operand_type());
    if (execution.tuned) conv_.weight = conv_.weight.contiguous(at::MemoryFormat::ChannelsLast);
    if (conv_.bias.defined()) conv_.bias = conv_.bias.to(execution.operand_type());
    if (conv_.norm) norm_ = batch_norm(*conv_.norm, execution);
    if (learns_ && aligned(conv.weight.size(0))) kernels_ = Execution{.precision = execution.precision}.kernels();
  }

  at::Tensor operator()(const at::Tensor& images, bool relu = false, const at::Tensor& addend = {}) const {
    const at::Tensor input = images.to(conv_.weight.scalar_type()).contiguous(at::MemoryFormat::ChannelsLast);
    at::Tensor x = Convolution{conv_.weight, conv_.stride, conv_.padding()}(input, conv_.bias);
    if (conv_.norm && kernels_ != nullptr) return tuned::learning_norm(*conv_.norm, x, addend, relu, *kernels_);
    if (norm_) x = norm_(x);
    if (addend.defined()) x += addend;
    return relu ? x.relu_() : x;
  }

 private:
  bool learns_;
  ConvNorm conv_;
  Layer norm_;
  const kernels::Kernels* kernels_ = nullptr;
};

Layer plain_block(const ConvBlock& block, const Execution& execution) {
  std::vector<PlainConv> path;
  path.reserve(block.path.size());
  for (const ConvNorm& conv : block.path) path.emplace_back(conv, execution);
  return [path, residual = block.residual, pooling = block.pooling,
          projection =
              block.projection ? Layer(PlainConv(*block.projection, execution)) : Layer()](const at::Tensor& input) {
    at::Tensor x = input;
    for (size_t i = 0; i + 1 < path.size(); ++i) x = path[i](x, true);
    x = path.back()(x, true, projection ? projection(input) : residual ? input : at::Tensor());
    if (pooling == 0) return x;
    return pooling == 3 ? at::max_pool2d(x, 3, 2, 1) : at::max_pool2d(x, pooling_window(x), {2, 2});
  };
}

Layer plain_dense_layer(const DenseLayer& layer, const Execution& execution) {
  const Layer grow =
      series({rectified_norm(layer.norm, execution), conv_blocks({{.path = {layer.narrowing}}}, execution),
              convolution(layer.growing, execution)});
  return [grow, type = execution.operand_type()](const at::Tensor& input) {
    const at::Tensor x = input.to(type);
    return at::cat({x, grow(x)}, 1);
  };
}

}  // namespace

at::Tensor BatchNorm::gain() const { return scale * (variance + epsilon).rsqrt(); }

ConvNorm ConvNorm::folded() const {
  const at::Tensor offset = bias.defined() ? bias : weight.new_zeros({weight.size(0)});
  if (!norm) return {.weight = weight, .stride = stride, .bias = offset};
  const at::Tensor scale = norm->gain();
  return {.weight = weight * scale.view({-1, 1, 1, 1}),
          .stride = stride,
          .bias = norm->shift - (norm->mean - offset) * scale};
}

at::Tensor LayerNorm::operator()(const at::Tensor& input) const {
  return at::layer_norm(input, scale.sizes(), scale, shift, epsilon);
}

at::Tensor activate(const at::Tensor& input, Activation activation) {
  if (activation == Activation::none) return input;
  if (activation == Activation::relu) return input.relu();
  if (activation == Activation::quick_gelu) return input * (1.702 * input).sigmoid();
  return at::gelu(input, activation == Activation::gelu_tanh ? "tanh" : "none");
}

Layer linear(const Affine& weights, const Execution& execution) {
  if (execution.kernels() != nullptr) return tuned::linear(weights, execution);
  return plain_linear(weights, execution.operand_type());
}

Layer mlp_sublayer(const Sublayer& weights, Activation activation, const Execution& execution) {
  if (execution.kernels() != nullptr && aligned(weights.outer.weight.size(0))) {
    return tuned::mlp_sublayer(weights, activation, execution);
  }
  if (execution.has_gpu_units() && aligned(weights.outer.weight.size(0))) return gpu::mlp_sublayer(weights, activation);
  return plain_sublayer(weights, execution.operand_type(),
                        [activation](const at::Tensor& hidden) { return activate(hidden, activation); });
}

SequenceLayer attention_sublayer(const Sublayer& weights, int64_t heads, bool causal, const Execution& execution) {
  const int64_t width = weights.outer.weight.size(0);
  if (execution.kernels() != nullptr && aligned(width)) {
    return tuned::attention_sublayer(weights, heads, causal, execution);
  }
  if (execution.has_gpu_units() && aligned(width) && width / heads <= cuda::AttentionKernels::widest_head) {
    return gpu::attention_sublayer(weights, heads, causal);
  }
  const at::ScalarType type = execution.operand_type();
  return plain_sublayer(weights, type, [=](const at::Tensor& qkv, const Sequences& sequences) {
    return attend(with_damped_scores(qkv, sequences).to(type), sequences, heads, causal);
  });
}

Layer conv_blocks(const std::vector<ConvBlock>& blocks, const Execution& execution) {
  const auto execution_of = [&](const ConvBlock& block) { return block.careful ? execution.careful() : execution; };
  std::vector<Layer> layers;
  // Neighbours with the same operands make one unit.
  for (auto first = blocks.begin(), end = first; first != blocks.end(); first = end) {
    const Execution own = execution_of(*first);
    while (end != blocks.end() && execution_of(*end).operand_type() == own.operand_type()) ++end;
    const std::span<const ConvBlock> some(first, end);
    if (own.kernels() != nullptr && aligned(some)) {
      layers.push_back(tuned::conv_blocks(some, own.operand_type() == execution.operand_type() ? execution : own));
    } else if (own.has_gpu_units() && aligned(some)) {
      layers.push_back(gpu::conv_blocks(some));
    } else {
      for (const ConvBlock& block : some) layers.push_back(plain_block(block, own));
    }
  }
  return series(layers);
}

Layer dense_block(const std::vector<DenseLayer>& layers, const Execution& execution) {
  const auto fits = [](const DenseLayer& layer) { return aligned(layer.narrowing) && aligned(layer.growing); };
  if (execution.kernels() != nullptr && std::ranges::all_of(layers, fits)) return tuned::dense_block(layers, execution);
  std::vector<Layer> plain;
  plain.reserve(layers.size());
  for (const DenseLayer& layer : layers) plain.push_back(plain_dense_layer(layer, execution));
  return series(plain);
}

Layer convolution(const ConvNorm& conv, const Execution& execution) {
  if (execution.kernels() != nullptr && aligned(conv)) return tuned::convolution(conv, execution);
  return PlainConv(conv, execution);
}

Layer batch_norm(const BatchNorm& norm, const Execution& execution) {
  return [norm, learns = execution.statistics == Statistics::batch](const at::Tensor& input) {
    return at::batch_norm(input, norm.scale, norm.shift, norm.mean, norm.variance, learns, BatchNorm::momentum,
                          BatchNorm::epsilon, true);
  };
}

Layer series(std::vector<Layer> layers) {
  return [layers = std::move(layers)](at::Tensor x) {
    for (const Layer& layer : layers) x = layer(x);
    return x;
  };
}

Layer rectified_norm(const BatchNorm& norm, const Execution& execution) {
  if (execution.kernels() != nullptr && aligned(norm.scale.size(0))) return tuned::rectified_norm(norm, execution);
  return series({batch_norm(norm, execution), at::relu});
}

std::array<int64_t, 2> pooling_window(const at::Tensor& map) {
  return {std::min<int64_t>(map.size(2), 2), std::min<int64_t>(map.size(3), 2)};
}

}  // namespace misrank::nn
