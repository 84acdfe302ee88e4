#include "misrank/models/wide_resnet.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

namespace misrank {
namespace {

nn::Layer block(const nn::Parameters& parameters, int64_t inputs, int64_t outputs, int64_t stride) {
  const nn::Execution& execution = parameters.execution();
  nn::ConvNorm first = parameters.conv("conv1", inputs, outputs, 3, stride);
  first.norm = parameters.batch_norm("bn2", outputs);
  const nn::Layer norm = nn::rectified_norm(parameters.batch_norm("bn1", inputs), execution);
  const nn::Layer path = nn::series({nn::conv_blocks({{.path = {first}}}, execution),
                                     nn::convolution(parameters.conv("conv2", outputs, outputs, 3), execution)});
  nn::Layer projection;
  if (inputs != outputs) {
    projection = nn::convolution(parameters.conv("convShortcut", inputs, outputs, 1, stride), execution);
  }
  return [=](const at::Tensor& x) {
    const at::Tensor activated = norm(x);
    return path(activated) + (projection ? projection(activated) : x);
  };
}

}  // namespace

nn::Layer wide_resnet_trunk(const WideResNetConfig& config, const nn::Parameters& parameters) {
  std::vector<nn::Layer> layers{nn::convolution(parameters.conv("conv1", 3, config.stem, 3), parameters.execution())};
  int64_t inputs = config.stem;
  for (size_t stage = 0; stage < config.widths.size(); ++stage) {
    for (int64_t i = 0; i < config.depth; ++i, inputs = config.widths[stage]) {
      layers.push_back(block(parameters / fmt::format("block{}.layer.{}", stage + 1, i), inputs, config.widths[stage],
                             i == 0 && stage > 0 ? 2 : 1));
    }
  }
  layers.push_back(nn::rectified_norm(parameters.batch_norm("bn1", inputs), parameters.execution()));
  return nn::series(layers);
}

}  // namespace misrank
