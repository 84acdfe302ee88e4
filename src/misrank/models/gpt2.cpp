#include "misrank/models/gpt2.h"

#include <ATen/ATen.h>

namespace misrank {
namespace {

class Gpt2 final : public LanguageModel {
 public:
  Gpt2(const TextConfig& config, const nn::Parameters& parameters)
      : embedding_(parameters.tensor("tokens", {config.vocabulary, config.transformer.width}), parameters.execution()),
        positions_(parameters.tensor("positions", {config.positions, config.transformer.width})),
        transformer_(config.transformer, parameters),
        head_(nn::linear(parameters.affine("head", config.transformer.width, config.vocabulary, false),
                         parameters.execution())) {}

  const nn::Embedding& embedding() const override { return embedding_; }
  bool causal() const override { return true; }

  at::Tensor states(const at::Tensor& vectors, const nn::Sequences& sequences) const override {
    return transformer_(vectors + nn::select_rows(positions_, sequences.positions()), sequences);
  }

  at::Tensor logits(const at::Tensor& states) const override { return head_(states); }

 private:
  nn::Embedding embedding_;
  at::Tensor positions_;
  Transformer transformer_;
  nn::Layer head_;
};

}  // namespace

std::shared_ptr<LanguageModel> make_gpt2(TextConfig config, const nn::Parameters& parameters) {
  config.transformer.causal = true;
  return std::make_shared<Gpt2>(config, parameters);
}

}  // namespace misrank
