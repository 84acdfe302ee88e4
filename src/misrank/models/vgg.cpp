#include "misrank/models/vgg.h"

#include <ATen/ATen.h>

namespace misrank {

nn::Layer vgg_trunk(const VggConfig& config, const nn::Parameters& parameters) {
  std::vector<nn::ConvBlock> blocks;
  int64_t inputs = 3;
  for (const auto& stage : config.stages) {
    if (!blocks.empty()) blocks.back().pooling = 2;
    nn::ConvBlock& block = blocks.emplace_back();
    for (const auto& [place, outputs] : stage) {
      nn::ConvNorm& conv = block.path.emplace_back(parameters.conv(std::to_string(place), inputs, outputs, 3));
      conv.bias = parameters.tensor(std::to_string(place) + ".bias", {outputs});
      if (config.norms) conv.norm = parameters.batch_norm(std::to_string(place + 1), outputs);
      inputs = outputs;
    }
  }
  return nn::conv_blocks(blocks, parameters.execution());
}

nn::Layer vgg_hidden_layers(int64_t channels, int64_t hidden, const nn::Parameters& parameters) {
  constexpr int64_t side = 7;
  return nn::series(
      {[](const at::Tensor& map) { return at::max_pool2d(map, nn::pooling_window(map), {2, 2}); },
       [](const at::Tensor& map) { return at::adaptive_avg_pool2d(map.to(at::kFloat), {side, side}).flatten(1); },
       nn::linear(parameters.affine("0", channels * side * side, hidden), parameters.execution()), at::relu,
       nn::linear(parameters.affine("3", hidden, hidden), parameters.execution()), at::relu});
}

}  // namespace misrank
