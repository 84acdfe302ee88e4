#include "misrank/models/siglip.h"

#include <ATen/ATen.h>

#include <cmath>

namespace misrank {
namespace {

/// Attention from one learned query. As that is constant it is folded into the keys, and the tokens are averaged before
/// they are projected to values, so no key or value is ever made for a token.
class AttentionPool {
 public:
  AttentionPool(const TransformerConfig& config, const nn::Parameters& parameters) : heads_(config.heads) {
    const int64_t width = config.width;
    const nn::Affine qkv = parameters.affine("inner", width, 3 * width);
    const auto weights = qkv.weight.chunk(3);
    const auto biases = qkv.bias.chunk(3);
    const at::Tensor query = at::linear(parameters.tensor("probe", {1, 1, width}), weights[0], biases[0]);
    const at::Tensor scoring = (query.reshape({width, 1}) * weights[1]).view({heads_, -1, width}).sum(1);
    const int64_t head_width = width / heads_;
    const nn::Execution& execution = parameters.execution();
    scores_ = nn::linear({scoring / std::sqrt(static_cast<double>(head_width))}, execution);
    values_ = nn::linear({weights[2], biases[2]}, execution);
    outer_ = nn::linear(parameters.affine("outer", width, width), execution);
    mlp_ = nn::mlp_sublayer(mlp_weights(config, parameters / "mlp"), config.activation, execution);
  }

  /// [items, tokens, width] to [items, width].
  at::Tensor operator()(const at::Tensor& tokens) const {
    const int64_t items = tokens.size(0);
    const at::Tensor scores = scores_(tokens.flatten(0, 1)).unflatten(0, {items, -1}).transpose(1, 2);
    const at::Tensor averages = at::bmm(scores.softmax(2), tokens);  // [items, heads, width]
    const at::Tensor values = values_(averages.flatten(0, 1)).reshape({items, heads_, heads_, -1});
    return mlp_(outer_(values.diagonal(0, 1, 2).transpose(1, 2).flatten(1)));
  }

 private:
  int64_t heads_;
  nn::Layer scores_;
  nn::Layer values_;
  nn::Layer outer_;
  nn::Layer mlp_;
};

class SiglipImage final : public ImageTower {
 public:
  SiglipImage(const VitConfig& config, const nn::Parameters& parameters)
      : patches_(config, parameters,
                 parameters.tensor("positions", {config.trained_patches(), config.transformer.width})),
        transformer_(config.transformer, parameters),
        pool_(config.transformer, parameters / "pool") {}

  at::Tensor features(const at::Tensor& images) const override {
    const at::Tensor tokens = patches_(images);
    return pool_(transformer_(tokens.flatten(0, 1), {tokens.size(0), tokens.size(1)}).view(tokens.sizes()));
  }

 private:
  PatchEmbedding patches_;
  Transformer transformer_;
  AttentionPool pool_;
};

}  // namespace

std::shared_ptr<ImageTower> make_siglip_image(const VitConfig& config, const nn::Parameters& parameters) {
  return std::make_shared<SiglipImage>(config, parameters);
}

}  // namespace misrank
