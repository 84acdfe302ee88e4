#pragma once

#include <array>

#include "misrank/base/random.h"
#include "misrank/models/model.h"

namespace misrank {

/// L2 lengths, for pixels from 0 to 1. A change of 8/255 to every pixel of a 224 x 224 image has length 12.
constexpr std::array<double, 5> flatness_distances{4, 8, 12, 16, 20};
constexpr int64_t flatness_directions = 20;

/// VLP-attack's equation 12, [distances]: how the dot product of an image's embedding with `partner` changes when the
/// image, [3, height, width], moves that far. It is the mean over random directions.
at::Tensor flatness(const nn::Layer& encode, const at::Tensor& image, const at::Tensor& partner, Random random);

}  // namespace misrank
