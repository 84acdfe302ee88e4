#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "misrank/nn/cross_attention.h"
#include "misrank/nn/layers.h"
#include "misrank/nn/parameters.h"

namespace misrank {

struct TransformerConfig {
  int64_t width = 768;
  int64_t layers = 12;
  int64_t heads = 12;
  int64_t hidden = 3072;
  nn::Activation activation = nn::Activation::gelu;
  double epsilon = 1e-12;
  bool causal = false;
  bool norm_after = false;  // as in BERT, which then has no final norm
  bool gains = false;       // LayerScale
  bool qkv_bias = true;
  int64_t first_layer = 0;   // the number of its first block, where the weights' stack is split in two
  int64_t memory_width = 0;  // if not 0, each block also attends to a memory; only with `norm_after`
};

/// The stack of blocks in every transformer here.
///
/// Weights: blocks.N.{attention,mlp}.{norm,inner,outer,gain}, blocks.N.cross.{queries,inner,outer,norm}, and
/// final_norm.
class Transformer {
 public:
  Transformer(const TransformerConfig& config, const nn::Parameters& parameters);

  /// One for each block.
  using Memory = std::vector<nn::CrossAttention::Memory>;
  Memory remember(const at::Tensor& tokens) const;

  /// [tokens, width] to the same, or to the given `rows` alone, which spares the last MLP the others. Without a memory,
  /// cross-attention is skipped.
  at::Tensor operator()(at::Tensor x, const nn::Sequences& sequences, const at::Tensor& rows = {},
                        const Memory& memory = {}) const;

 private:
  struct Block {
    nn::SequenceLayer attention;
    nn::Layer mlp;
    std::optional<nn::LayerNorm> after_attention;
    std::optional<nn::LayerNorm> after_mlp;
    std::shared_ptr<const nn::CrossAttention> cross;
    nn::LayerNorm after_cross;
  };

  std::vector<Block> blocks_;
  std::optional<nn::LayerNorm> final_norm_;
};

/// The weights of one MLP sublayer.
nn::Sublayer mlp_weights(const TransformerConfig& config, const nn::Parameters& parameters);

struct TextConfig {
  TransformerConfig transformer;
  int64_t vocabulary = 0;
  int64_t positions = 0;
};

}  // namespace misrank
