#pragma once

#include <vector>

#include "misrank/nn/layers.h"
#include "misrank/nn/parameters.h"

namespace misrank {

struct ResNetConfig {
  int64_t stem = 64;
  std::vector<int64_t> depths{3, 4, 6, 3};
  std::vector<int64_t> widths{256, 512, 1024, 2048};
  int64_t narrowing = 4;  // a bottleneck's width over its inner width; 0 for basic blocks
  bool stride_first_stage = false;
  bool stride_first_conv = false;  // of a bottleneck, as in ResNet v1; v1.5 strides its 3 x 3
  int64_t last_stride = 2;
  bool small_stem = false;  // CIFAR's: 3 x 3, with no stride and no pooling
};

/// Images to the last stage's map.
///
/// Weights: stem, and stages.S.B.{path.N,projection}, each with conv and norm.
nn::Layer resnet_trunk(const ResNetConfig& config, const nn::Parameters& parameters);

}  // namespace misrank
