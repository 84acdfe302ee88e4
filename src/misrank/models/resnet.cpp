#include "misrank/models/resnet.h"

#include <ATen/ATen.h>

namespace misrank {
namespace {

nn::ConvBlock residual_block(const ResNetConfig& config, const nn::Parameters& parameters, int64_t inputs,
                             int64_t outputs, int64_t stride) {
  nn::ConvBlock block{.path = {}, .residual = true};
  if (config.narrowing == 0) {
    block.path = {parameters.conv_norm("path.0", inputs, outputs, 3, stride),
                  parameters.conv_norm("path.1", outputs, outputs, 3, 1)};
  } else {
    const int64_t inner = outputs / config.narrowing;
    block.path = {parameters.conv_norm("path.0", inputs, inner, 1, config.stride_first_conv ? stride : 1),
                  parameters.conv_norm("path.1", inner, inner, 3, config.stride_first_conv ? 1 : stride),
                  parameters.conv_norm("path.2", inner, outputs, 1, 1)};
  }
  if (inputs != outputs || stride != 1) {
    block.projection = parameters.conv_norm("projection", inputs, outputs, 1, stride);
  }
  return block;
}

std::vector<nn::ConvBlock> residual_blocks(const ResNetConfig& config, const nn::Parameters& parameters) {
  std::vector<nn::ConvBlock> blocks;
  int64_t inputs = config.stem;
  for (size_t stage = 0; stage < config.depths.size(); ++stage) {
    const int64_t first_stride = stage + 1 == config.depths.size() ? config.last_stride : 2;
    for (int64_t i = 0; i < config.depths[stage]; ++i) {
      const int64_t stride = i == 0 && (stage > 0 || config.stride_first_stage) ? first_stride : 1;
      const nn::Parameters scope = parameters / "stages" / std::to_string(stage) / std::to_string(i);
      blocks.push_back(residual_block(config, scope, inputs, config.widths[stage], stride));
      inputs = config.widths[stage];
    }
  }
  return blocks;
}

}  // namespace

nn::Layer resnet_trunk(const ResNetConfig& config, const nn::Parameters& parameters) {
  const nn::ConvNorm stem =
      parameters.conv_norm("stem", 3, config.stem, config.small_stem ? 3 : 7, config.small_stem ? 1 : 2);
  std::vector<nn::ConvBlock> blocks = residual_blocks(config, parameters);
  // Nine tenths of ResNet-50's rounding error arise up to its first block, in under a tenth of its arithmetic.
  blocks.front().careful = blocks.size() > 1;
  blocks.insert(blocks.begin(), {.path = {stem}, .pooling = config.small_stem ? 0 : 3, .careful = true});
  return nn::conv_blocks(blocks, parameters.execution());
}

}  // namespace misrank
