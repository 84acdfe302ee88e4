#pragma once

#include <utility>

#include "misrank/models/model.h"

namespace misrank {

/// An image tower, and a layer on its features.
class ProjectedImage final : public ImageTower {
 public:
  ProjectedImage(std::shared_ptr<const ImageTower> tower, nn::Layer projection)
      : tower_(std::move(tower)), projection_(std::move(projection)) {}

  at::Tensor features(const at::Tensor& images) const override { return projection_(tower_->features(images)); }
  bool reads_any_size() const override { return tower_->reads_any_size(); }

 private:
  std::shared_ptr<const ImageTower> tower_;
  nn::Layer projection_;
};

}  // namespace misrank
