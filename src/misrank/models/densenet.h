#pragma once

#include <vector>

#include "misrank/nn/layers.h"
#include "misrank/nn/parameters.h"

namespace misrank {

struct DenseNetConfig {
  int64_t stem = 64;
  int64_t growth = 32;
  int64_t inner = 128;
  std::vector<int64_t> depths{6, 12, 24, 16};
  int64_t last_stride = 2;
  bool last_relu = true;  // ft_net leaves it out

  /// The channels of the last map.
  int64_t width() const;
};

/// Images to the last map.
///
/// Weights: those of torchvision's `features`.
nn::Layer densenet_trunk(const DenseNetConfig& config, const nn::Parameters& parameters);

}  // namespace misrank
