#include "misrank/models/convnet.h"

#include <ATen/ATen.h>

#include "misrank/nn/watch.h"

namespace misrank {
namespace {

/// Float [items, height, width, channels]. Channels then stay last in the gradient too.
at::Tensor by_position(const at::Tensor& map) { return map.permute({0, 2, 3, 1}).to(at::kFloat); }

class Convnet final : public ImageTower {
 public:
  explicit Convnet(nn::Layer layers) : layers_(std::move(layers)) {}

  at::Tensor features(const at::Tensor& images) const override { return layers_(images); }
  bool reads_any_size() const override { return true; }

 private:
  nn::Layer layers_;
};

}  // namespace

std::shared_ptr<ImageTower> make_convnet(const Normalization& normalization, nn::Layer trunk, nn::Layer pooling) {
  const auto show = [](const at::Tensor& map) { return nn::Watch::show(nn::Site::last_map, map); };
  return std::make_shared<Convnet>(nn::series({normalization, std::move(trunk), show, std::move(pooling)}));
}

at::Tensor mean_pooling(const at::Tensor& map) { return by_position(map).mean({1, 2}); }

at::Tensor max_pooling(const at::Tensor& map) { return by_position(map).amax({1, 2}); }

nn::Layer gem_pooling(const at::Tensor& power) {
  return [power](const at::Tensor& map) {
    // Dividing by the largest value changes nothing, and keeps a high power from overflowing or vanishing.
    const at::Tensor positive = by_position(map).clamp_min(1e-6);
    const at::Tensor largest = positive.detach().amax({1, 2}, true);
    return ((positive / largest).log() * power).exp().mean({1, 2}).pow(power.reciprocal()) * largest.flatten(1);
  };
}

at::Tensor stripe_pooling(const at::Tensor& map) {
  return at::adaptive_avg_pool2d(map.to(at::kFloat), {stripes, 1}).flatten(1);
}

}  // namespace misrank
