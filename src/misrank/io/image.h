#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <string_view>

#include "misrank/io/files.h"

namespace misrank {

/// Whether the extension, in any case, is that of a picture.
bool has_image_extension(const fs::path& path);

/// JPEG, PNG, WebP, TIFF, GIF or BMP to uint8 [3, height, width], upright, with the colours that Pillow gives: profiles
/// and transparency are ignored. `path` names the image in errors.
at::Tensor decode_image(std::string_view bytes, const fs::path& path, bool upright = true);
at::Tensor read_image(const fs::path& path, bool upright = true);

/// From uint8 [3, height, width], with no metadata.
std::string encode_png(const at::Tensor& image);

/// As Pillow saves one, with colour at half the resolution.
std::string encode_jpeg(const at::Tensor& image, int64_t quality);

}  // namespace misrank
