#include "misrank/models/last_token_text.h"

#include <ATen/ATen.h>

namespace misrank {
namespace {

class LastTokenText final : public TextTower {
 public:
  LastTokenText(const TextConfig& config, int64_t outputs, bool bias, const nn::Parameters& parameters)
      : embedding_(parameters.tensor("tokens", {config.vocabulary, config.transformer.width}), parameters.execution()),
        positions_(parameters.tensor("positions", {config.positions, config.transformer.width})),
        transformer_(config.transformer, parameters),
        projection_(nn::linear(parameters.affine("projection", config.transformer.width, outputs, bias),
                               parameters.execution())) {}

  const nn::Embedding& embedding() const override { return embedding_; }

  at::Tensor features(const at::Tensor& vectors, const nn::Sequences& sequences) const override {
    const at::Tensor placed = vectors + nn::select_rows(positions_, sequences.positions());
    return projection_(transformer_(placed, sequences, sequences.last_rows()));
  }

 private:
  nn::Embedding embedding_;
  at::Tensor positions_;
  Transformer transformer_;
  nn::Layer projection_;
};

}  // namespace

std::shared_ptr<TextTower> make_last_token_text(const TextConfig& config, int64_t outputs, bool bias,
                                                const nn::Parameters& parameters) {
  return std::make_shared<LastTokenText>(config, outputs, bias, parameters);
}

}  // namespace misrank
