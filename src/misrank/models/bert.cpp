#include "misrank/models/bert.h"

#include <ATen/ATen.h>

namespace misrank {
namespace {

class Bert final : public TextTower {
 public:
  Bert(const BertConfig& config, const nn::Parameters& parameters)
      : input_(config, parameters), transformer_(config.layers(), parameters), pool_first_(config.pool_first) {}

  const nn::Embedding& embedding() const override { return input_.embedding(); }

  at::Tensor states(const at::Tensor& vectors, const nn::Sequences& sequences, const at::Tensor& rows = {}) const {
    return transformer_(input_(vectors, sequences), sequences, rows);
  }

  at::Tensor features(const at::Tensor& vectors, const nn::Sequences& sequences) const override {
    return pool_first_ ? states(vectors, sequences, sequences.first_rows())
                       : sequences.mean(states(vectors, sequences));
  }

 private:
  BertInput input_;
  Transformer transformer_;
  bool pool_first_;
};

class MaskedWordModel final : public LanguageModel {
 public:
  MaskedWordModel(std::shared_ptr<const Bert> bert, const TextConfig& config, const nn::Parameters& parameters)
      : bert_(std::move(bert)), activation_(config.transformer.activation) {
    const int64_t width = config.transformer.width;
    dense_ = nn::linear(parameters.affine("head.dense", width, width), parameters.execution());
    norm_ = parameters.layer_norm("head.norm", width, config.transformer.epsilon);
    decoder_ = nn::linear(parameters.affine("head", width, config.vocabulary), parameters.execution());
  }

  const nn::Embedding& embedding() const override { return bert_->embedding(); }
  bool causal() const override { return false; }

  at::Tensor states(const at::Tensor& vectors, const nn::Sequences& sequences) const override {
    return bert_->states(vectors, sequences);
  }

  at::Tensor logits(const at::Tensor& states) const override {
    return decoder_(norm_(nn::activate(dense_(states), activation_)));
  }

 private:
  std::shared_ptr<const Bert> bert_;
  nn::Activation activation_;
  nn::Layer dense_;
  nn::LayerNorm norm_;
  nn::Layer decoder_;
};

}  // namespace

TransformerConfig BertConfig::layers() const {
  TransformerConfig result = text.transformer;
  result.norm_after = true;
  return result;
}

BertInput::BertInput(const BertConfig& config, const nn::Parameters& parameters)
    : embedding_(parameters.tensor("tokens", {config.text.vocabulary, config.layers().width}), parameters.execution()),
      positions_(parameters.tensor("positions", {config.text.positions, config.layers().width})),
      norm_(parameters.layer_norm("input_norm", config.layers().width, config.layers().epsilon)) {
  if (config.token_types > 0) {
    positions_ = positions_ + parameters.tensor("token_types", {config.token_types, config.layers().width})[0];
  }
}

at::Tensor BertInput::operator()(const at::Tensor& vectors, const nn::Sequences& sequences) const {
  return norm_(vectors + nn::select_rows(positions_, sequences.positions()));
}

Model make_bert(const BertConfig& config, const nn::Parameters& parameters) {
  const auto bert = std::make_shared<Bert>(config, parameters);
  Model model{.text = bert};
  if (config.masked_word_head) model.language = std::make_shared<MaskedWordModel>(bert, config.text, parameters);
  return model;
}

}  // namespace misrank
