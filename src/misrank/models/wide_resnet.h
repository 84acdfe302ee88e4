#pragma once

#include <array>

#include "misrank/nn/layers.h"
#include "misrank/nn/parameters.h"

namespace misrank {

/// The defaults are WRN-28-10.
struct WideResNetConfig {
  int64_t stem = 16;
  int64_t depth = 4;  // blocks in each stage
  std::array<int64_t, 3> widths{160, 320, 640};
};

/// CIFAR's WideResNet, whose blocks have their norm and ReLU first, from images to the last map.
///
/// Weights: conv1, blockS.layer.B.{bn1,conv1,bn2,conv2,convShortcut} and bn1.
nn::Layer wide_resnet_trunk(const WideResNetConfig& config, const nn::Parameters& parameters);

}  // namespace misrank
