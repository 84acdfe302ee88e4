#include "misrank/models/densenet.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

namespace misrank {
namespace {

nn::DenseLayer dense_layer(const DenseNetConfig& config, const nn::Parameters& parameters, int64_t inputs) {
  nn::ConvNorm narrowing = parameters.conv("conv1", inputs, config.inner, 1);
  narrowing.norm = parameters.batch_norm("norm2", config.inner);
  return {parameters.batch_norm("norm1", inputs), narrowing, parameters.conv("conv2", config.inner, config.growth, 3)};
}

/// The average commutes with the convolution, and takes three quarters of its work away if it comes first.
nn::Layer transition(const nn::Parameters& parameters, int64_t inputs, int64_t stride) {
  return nn::series(
      {nn::rectified_norm(parameters.batch_norm("norm", inputs), parameters.execution()),
       [stride](const at::Tensor& x) { return at::avg_pool2d(x, nn::pooling_window(x), {stride, stride}); },
       nn::convolution(parameters.conv("conv", inputs, inputs / 2, 1), parameters.execution())});
}

}  // namespace

int64_t DenseNetConfig::width() const {
  int64_t channels = 2 * stem;
  for (const int64_t depth : depths) channels = channels / 2 + depth * growth;
  return channels;
}

nn::Layer densenet_trunk(const DenseNetConfig& config, const nn::Parameters& parameters) {
  const nn::Execution& execution = parameters.execution();
  nn::ConvNorm stem = parameters.conv("conv0", 3, config.stem, 7, 2);
  stem.norm = parameters.batch_norm("norm0", config.stem);
  std::vector<nn::Layer> layers{nn::conv_blocks({{.path = {stem}, .pooling = 3, .careful = true}}, execution)};
  int64_t channels = config.stem;
  for (size_t block = 1; block <= config.depths.size(); ++block) {
    std::vector<nn::DenseLayer> dense;
    for (int64_t i = 1; i <= config.depths[block - 1]; ++i, channels += config.growth) {
      dense.push_back(dense_layer(config, parameters / fmt::format("denseblock{}.denselayer{}", block, i), channels));
    }
    layers.push_back(nn::dense_block(dense, execution));
    if (block == config.depths.size()) break;
    const int64_t stride = block + 1 == config.depths.size() ? config.last_stride : 2;
    layers.push_back(transition(parameters / fmt::format("transition{}", block), channels, stride));
    channels /= 2;
  }
  layers.push_back(
      (config.last_relu ? nn::rectified_norm : nn::batch_norm)(parameters.batch_norm("norm5", channels), execution));
  return nn::series(layers);
}

}  // namespace misrank
