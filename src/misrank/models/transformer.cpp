#include "misrank/models/transformer.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "misrank/nn/damping.h"

namespace misrank {
namespace {

nn::Sublayer sublayer_weights(const TransformerConfig& config, const nn::Parameters& parameters, nn::Affine inner,
                              int64_t mixed_width) {
  return {.norm = parameters.layer_norm("norm", config.width, config.epsilon),
          .inner = std::move(inner),
          .outer = parameters.affine("outer", mixed_width, config.width),
          .gain = config.gains ? parameters.tensor("gain", {config.width}) : at::Tensor()};
}

nn::Sublayer attention_weights(const TransformerConfig& config, const nn::Parameters& parameters) {
  return sublayer_weights(config, parameters,
                          parameters.affine("inner", config.width, 3 * config.width, config.qkv_bias), config.width);
}

}  // namespace

nn::Sublayer mlp_weights(const TransformerConfig& config, const nn::Parameters& parameters) {
  return sublayer_weights(config, parameters, parameters.affine("inner", config.width, config.hidden), config.hidden);
}

Transformer::Transformer(const TransformerConfig& config, const nn::Parameters& parameters) {
  for (int64_t i = 0; i < config.layers; ++i) {
    const nn::Parameters scope = parameters / "blocks" / std::to_string(config.first_layer + i);
    nn::Sublayer attention = attention_weights(config, scope / "attention");
    nn::Sublayer mlp = mlp_weights(config, scope / "mlp");
    Block& block = blocks_.emplace_back();
    if (config.norm_after) {
      block.after_attention.swap(attention.norm);
      block.after_mlp.swap(mlp.norm);
    }
    block.attention = nn::attention_sublayer(attention, config.heads, config.causal, parameters.execution());
    block.mlp = nn::mlp_sublayer(mlp, config.activation, parameters.execution());
    if (config.memory_width == 0) continue;
    const nn::Parameters cross = scope / "cross";
    block.cross = std::make_shared<nn::CrossAttention>(cross.affine("queries", config.width, config.width),
                                                       cross.affine("inner", config.memory_width, 2 * config.width),
                                                       cross.affine("outer", config.width, config.width), config.heads,
                                                       parameters.execution());
    block.after_cross = cross.layer_norm("norm", config.width, config.epsilon);
  }
  if (!config.norm_after) final_norm_ = parameters.layer_norm("final_norm", config.width, config.epsilon);
}

Transformer::Memory Transformer::remember(const at::Tensor& tokens) const {
  Memory memory;
  memory.reserve(blocks_.size());
  for (const Block& block : blocks_) memory.push_back(block.cross->remember(tokens));
  return memory;
}

at::Tensor Transformer::operator()(at::Tensor x, const nn::Sequences& sequences, const at::Tensor& rows,
                                   const Memory& memory) const {
  at::Tensor shares = nn::Damping::shares_for(sequences);
  // Too much of it in the MLPs ruins the gradient, so a deeper stack gets as much in all as twelve blocks do.
  if (shares.defined()) shares = shares.pow(std::min(1.0, 12.0 / static_cast<double>(blocks_.size())));
  for (const Block& block : blocks_) {
    x = block.attention(x, sequences);
    if (rows.defined() && &block == &blocks_.back()) {
      x = nn::select_rows(x, rows);
      if (shares.defined()) shares = nn::select_rows(shares, rows);
    }
    if (block.after_attention) x = (*block.after_attention)(x);
    if (!memory.empty()) x = block.after_cross(x + (*block.cross)(x, memory[&block - blocks_.data()]));
    x = shares.defined() ? nn::damp_branch(x, block.mlp(x), shares) : block.mlp(x);
    if (block.after_mlp) x = (*block.after_mlp)(x);
  }
  return final_norm_ ? (*final_norm_)(x) : x;
}

}  // namespace misrank
