#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace misrank {

/// How a model brings an image of any size to its input size. One with no height takes images as they are, up to
/// `max_side`.
struct Preprocessing {
  enum class Filter : uint8_t { bilinear, bicubic, lanczos };
  static constexpr std::array<std::string_view, 3> filter_names{"bilinear", "bicubic", "lanczos"};

  int64_t height = 0;  // of the model's input, cropped from the centre of the resized image
  int64_t width = 0;
  int64_t short_side = 0;  // resize the shorter side to this, or if it is 0, squash to the next two
  int64_t squashed_height = 0;
  int64_t squashed_width = 0;
  Filter filter = Filter::bilinear;
  bool round_crop = false;  // timm rounds the crop's offset half to even; transformers rounds it down. Free sizes too
  int64_t max_side = 1024;

  /// Shrinks only what is over `max_side`, as Pillow's thumbnails do.
  static Preprocessing free_size(int64_t max_side = 1024) {
    return {.filter = Filter::lanczos, .round_crop = true, .max_side = max_side};
  }

  /// uint8 [3, any, any] to uint8 [3, height, width].
  at::Tensor operator()(const at::Tensor& image) const;
  /// The same to the last grey level as Pillow, which the above can miss by one. It is several times slower.
  at::Tensor exactly(const at::Tensor& image) const;
  /// The same for a float batch, differentiably.
  at::Tensor of_batch(const at::Tensor& images) const;
  /// For a float batch of whole grey levels: the values that the 8-bit resize gives, with the gradient of `of_batch`.
  at::Tensor of_rounded_batch(const at::Tensor& images) const;

  /// Whether the image already has the model's input size.
  bool fits(const at::Tensor& image) const;
  /// Whether a saved image is read as it is: one on a model's canvas is not resized or cropped again.
  bool keeps(const at::Tensor& image, bool native_canvas) const { return !native_canvas && fits(image); }
  /// Throws unless `images` is a batch that `model` can read.
  void check(const at::Tensor& images, const std::string& model) const;
  std::string describe() const;
};

/// The first step inside every image tower.
struct Normalization {
  std::array<float, 3> mean{0, 0, 0};
  std::array<float, 3> deviation{1, 1, 1};

  at::Tensor operator()(const at::Tensor& images) const;
};

/// uint8 grey levels to floats in [0, 1], and back.
at::Tensor to_unit_range(const at::Tensor& levels);
at::Tensor convert_to_uint8(const at::Tensor& images);

}  // namespace misrank
