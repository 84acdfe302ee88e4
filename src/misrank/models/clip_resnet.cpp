#include "misrank/models/clip_resnet.h"

#include <ATen/ATen.h>

#include "misrank/models/vit.h"
#include "misrank/nn/cross_attention.h"
#include "misrank/nn/watch.h"

namespace misrank {
namespace {

/// A 2 x 2 average and then a 1 x 1 convolution are one 2 x 2 convolution with stride 2.
nn::ConvNorm after_average(nn::ConvNorm conv, bool averaged) {
  if (!averaged) return conv;
  conv.weight = (conv.weight / 4).repeat({1, 1, 2, 2});
  conv.stride = 2;
  return conv;
}

std::vector<nn::ConvBlock> bottlenecks(const ClipResNetConfig& config, const nn::Parameters& parameters) {
  std::vector<nn::ConvBlock> blocks;
  int64_t inputs = config.stem;
  for (size_t stage = 0; stage < config.depths.size(); ++stage) {
    const int64_t inner = config.stem << stage;
    for (int64_t i = 0; i < config.depths[stage]; ++i, inputs = 4 * inner) {
      const nn::Parameters scope = parameters / "stages" / std::to_string(stage) / std::to_string(i);
      // The first stage takes over the average that ends the stem. The others have theirs before the last convolution.
      nn::ConvBlock& block = blocks.emplace_back();
      block.residual = true;
      block.path = {after_average(scope.conv_norm("path.0", inputs, inner, 1, 1), i == 0 && stage == 0),
                    scope.conv_norm("path.1", inner, inner, 3, 1),
                    after_average(scope.conv_norm("path.2", inner, 4 * inner, 1, 1), i == 0 && stage > 0)};
      if (i == 0) block.projection = after_average(scope.conv_norm("projection", inputs, 4 * inner, 1, 1), true);
    }
  }
  return blocks;
}

nn::CrossAttention attention_pool(const ClipResNetConfig& config, const nn::Parameters& parameters) {
  const int64_t width = 32 * config.stem;
  return {parameters.affine("queries", width, width), parameters.affine("inner", width, 2 * width),
          parameters.affine("outer", width, config.outputs), config.heads, parameters.execution()};
}

class ClipResNet final : public ImageTower {
 public:
  ClipResNet(const ClipResNetConfig& config, const nn::Parameters& parameters)
      : normalization_(config.normalization),
        stem_(nn::conv_blocks({{.path = {parameters.conv_norm("stem.0", 3, config.stem / 2, 3, 2),
                                         parameters.conv_norm("stem.1", config.stem / 2, config.stem / 2, 3, 1),
                                         parameters.conv_norm("stem.2", config.stem / 2, config.stem, 3, 1)}}},
                              parameters.execution().careful())),
        stages_(nn::conv_blocks(bottlenecks(config, parameters), parameters.execution())),
        pool_(attention_pool(config, parameters / "pool")) {
    constexpr int64_t reduction = ClipResNetConfig::reduction;
    const int64_t side = config.trained_size / reduction;
    const at::Tensor stored = parameters.tensor("pool.positions", {1 + side * side, 32 * config.stem});
    positions_ = at::cat({stored.slice(0, 0, 1),
                          resize_positions(stored.slice(0, 1), config.height / reduction, config.width / reduction)});
  }

  at::Tensor features(const at::Tensor& images) const override {
    const at::Tensor map = nn::Watch::show(nn::Site::last_map, stages_(stem_(normalization_(images))));
    const at::Tensor grid = map.permute({0, 2, 3, 1}).to(at::kFloat).flatten(1, 2);
    std::vector<at::Tensor> rows = (at::cat({grid.mean(1, true), grid}, 1) + positions_).unbind();
    for (at::Tensor& tokens : rows) tokens = pool_(tokens.slice(0, 0, 1), pool_.remember(tokens));
    return at::cat(rows);
  }

 private:
  Normalization normalization_;
  nn::Layer stem_;
  nn::Layer stages_;
  nn::CrossAttention pool_;
  at::Tensor positions_;
};

}  // namespace

std::shared_ptr<ImageTower> make_clip_resnet(const ClipResNetConfig& config, const nn::Parameters& parameters) {
  return std::make_shared<ClipResNet>(config, parameters);
}

}  // namespace misrank
