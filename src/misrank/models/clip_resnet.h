#pragma once

#include <vector>

#include "misrank/models/model.h"
#include "misrank/nn/parameters.h"

namespace misrank {

struct ClipResNetConfig {
  int64_t stem = 64;  // the last stage is 32 times as wide
  std::vector<int64_t> depths{3, 4, 23, 3};
  int64_t heads = 32;
  int64_t outputs = 512;
  int64_t trained_size = 224;
  int64_t height = 224;  // these three are multiples of `reduction`
  int64_t width = 224;
  Normalization normalization = {};

  static constexpr int64_t reduction = 32;
};

/// CLIP's ResNet: three convolutions for a stem, average pooling in place of strides, and attention pooling.
///
/// Weights: stem.N and stages.S.B.{path.N,projection}, each with conv and norm; pool.{positions,queries,inner,outer}.
std::shared_ptr<ImageTower> make_clip_resnet(const ClipResNetConfig& config, const nn::Parameters& parameters);

}  // namespace misrank
