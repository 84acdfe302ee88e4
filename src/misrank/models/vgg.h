#pragma once

#include <vector>

#include "misrank/nn/layers.h"
#include "misrank/nn/parameters.h"

namespace misrank {

struct VggConfig {
  struct Conv {
    int64_t place;  // in torchvision's sequence of layers
    int64_t outputs;
  };

  std::vector<std::vector<Conv>> stages;  // with a max pooling between each two
  bool norms = false;

  int64_t width() const { return stages.back().back().outputs; }
};

/// Images to the last map, before the last max pooling.
///
/// Weights: those of torchvision's `features`.
nn::Layer vgg_trunk(const VggConfig& config, const nn::Parameters& parameters);

/// That map through the last max pooling and the two hidden layers, to float [items, hidden].
///
/// Weights: those of torchvision's `classifier`.
nn::Layer vgg_hidden_layers(int64_t channels, int64_t hidden, const nn::Parameters& parameters);

}  // namespace misrank
