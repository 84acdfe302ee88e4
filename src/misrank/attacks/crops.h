#pragma once

#include "misrank/base/random.h"

namespace misrank {

/// SADCA's view of one image [1, 3, height, width]: a random crop of 40% to 80% of it, resized to the whole, and then
/// one of a circular shift or a flip on either axis, a half turn, dimming, noise, or a shuffle of nine blocks.
/// Differentiable.
at::Tensor altered_crop(const at::Tensor& image, Random& random);

}  // namespace misrank
