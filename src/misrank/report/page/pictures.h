#pragma once

// Images as a page holds them. All are uint8 [3, height, width].

#include <ATen/core/Tensor.h>

#include <string>

namespace misrank {

/// A data URL of a JPEG file, no longer than `side` on either side.
std::string picture(const at::Tensor& image, int64_t side);

/// The change times `gain`, around mid grey. A larger image is sampled down to `side`, since averaging would hide it.
at::Tensor amplified_difference(const at::Tensor& clean, const at::Tensor& attacked, int64_t gain, int64_t side);

/// The image in grey, lit by a map of any size whose values run from 0 to 1.
at::Tensor under_heat(const at::Tensor& image, const at::Tensor& map);

}  // namespace misrank
