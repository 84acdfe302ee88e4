#include "misrank/models/pipeline.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>
#include "misrank/nn/repeatable.h"

namespace misrank {
namespace {

class PipelineTower final : public ImageTower {
 public:
  PipelineTower(std::shared_ptr<const ImageTower> network, Pipeline pipeline, Pyramid pyramid)
      : network_(std::move(network)), pipeline_(std::move(pipeline)), pyramid_(std::move(pyramid)) {}

  at::Tensor features(const at::Tensor& images) const override {
    std::vector<at::Tensor> scales;
    scales.reserve(pyramid_.scales.size());
    for (const double scale : pyramid_.scales) scales.push_back(at_one_scale(rescale(images, scale)));
    const at::Tensor fused = scales.size() == 1 ? scales[0] : fuse_scales(scales, pyramid_.power);
    return pipeline_.whitening ? pipeline_.whitening(unit_rows(fused)) : fused;
  }

  bool reads_any_size() const override { return network_->reads_any_size(); }

 private:
  at::Tensor at_one_scale(const at::Tensor& images) const {
    at::Tensor raw = network_->features(images);
    if (pipeline_.flip) raw = raw + network_->features(images.flip(3));
    return pipeline_.parts == 1 ? raw : unit_rows(raw.unflatten(1, {-1, pipeline_.parts})).flatten(1);
  }

  std::shared_ptr<const ImageTower> network_;
  Pipeline pipeline_;
  Pyramid pyramid_;
};

}  // namespace

Model with_pipeline(Model model, const Pipeline& pipeline) {
  model.descriptor = std::make_shared<PipelineTower>(model.image, Pipeline{.parts = pipeline.parts}, Pyramid());
  model.image = std::make_shared<PipelineTower>(model.image, pipeline, model.pyramid);
  return model;
}

at::Tensor rescale(const at::Tensor& images, double scale) {
  if (scale == 1) return images;
  const auto side = [&](int64_t axis) {
    return std::max<int64_t>(1, static_cast<int64_t>(double(images.size(axis)) * scale));
  };
  return nn::bilinear(images, {side(2), side(3)}, /*align_corners=*/false, scale);
}

at::Tensor fuse_scales(const std::vector<at::Tensor>& features, double power) {
  // In doubles, because GeM leaves coordinates of 1e-7, whose powers would vanish.
  at::Tensor sum = at::zeros({}, at::kDouble);
  for (const at::Tensor& rows : features) sum = sum + unit_rows(rows).to(at::kDouble).pow(power);
  return unit_rows(sum.pow(1 / power)).to(at::kFloat);
}

}  // namespace misrank
