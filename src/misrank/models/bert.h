#pragma once

#include "misrank/models/model.h"
#include "misrank/models/transformer.h"

namespace misrank {

struct BertConfig {
  TextConfig text;
  int64_t token_types = 2;
  bool pool_first = false;  // sentence features are the first token's state, and otherwise the mean state
  bool masked_word_head = false;

  TransformerConfig layers() const;
};

/// What comes before the first block.
///
/// Weights: tokens, positions, token_types (unless there are 0) and input_norm.
class BertInput {
 public:
  BertInput(const BertConfig& config, const nn::Parameters& parameters);

  const nn::Embedding& embedding() const { return embedding_; }
  at::Tensor operator()(const at::Tensor& vectors, const nn::Sequences& sequences) const;

 private:
  nn::Embedding embedding_;
  at::Tensor positions_;
  nn::LayerNorm norm_;
};

/// Gives a text tower, and a language model if there is a masked-word head.
///
/// Weights: those of BertInput and Transformer, and head.{dense,norm,weight,bias}.
Model make_bert(const BertConfig& config, const nn::Parameters& parameters);

}  // namespace misrank
