#pragma once

#include "misrank/models/model.h"

namespace misrank {

/// A convolutional trunk between a normalisation and a pooling of its last map to float [items, width].
std::shared_ptr<ImageTower> make_convnet(const Normalization& normalization, nn::Layer trunk, nn::Layer pooling);

at::Tensor mean_pooling(const at::Tensor& map);
at::Tensor max_pooling(const at::Tensor& map);
/// GeM: the generalised mean with that power, [1].
nn::Layer gem_pooling(const at::Tensor& power);

/// PCB's horizontal stripes.
constexpr int64_t stripes = 6;
/// The mean of each stripe, as [items, channels, stripes] flattened.
at::Tensor stripe_pooling(const at::Tensor& map);

}  // namespace misrank
