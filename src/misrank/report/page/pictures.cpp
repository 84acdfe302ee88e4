#include "misrank/report/page/pictures.h"

#include <ATen/ATen.h>

#include "misrank/io/image.h"
#include "misrank/models/preprocessing.h"
#include "misrank/report/page/markup.h"

namespace misrank {

std::string picture(const at::Tensor& image, int64_t side) {
  return data_url("image/jpeg", encode_jpeg(Preprocessing::free_size(side)(image), 88));
}

at::Tensor amplified_difference(const at::Tensor& clean, const at::Tensor& attacked, int64_t gain, int64_t side) {
  const int64_t step = (std::max(clean.size(1), clean.size(2)) + side - 1) / side;
  const at::Tensor change = (attacked.to(at::kInt) - clean).slice(1, 0, INT64_MAX, step).slice(2, 0, INT64_MAX, step);
  return (128 + gain * change).clamp(0, 255).to(at::kByte);
}

at::Tensor under_heat(const at::Tensor& image, const at::Tensor& map) {
  const at::Tensor heat =
      at::upsample_bicubic2d(map.unsqueeze(0).unsqueeze(0), {image.size(1), image.size(2)}, false)[0].clamp(0, 1);
  // Black, red, yellow and white grow lighter all the way, so the map reads without colour.
  const at::Tensor glow = 255 * (2.6 * heat - at::arange(3).view({3, 1, 1})).clamp(0, 1);
  return (0.45 * image.to(at::kFloat).mean(0) + 0.65 * glow).clamp(0, 255).to(at::kByte);
}

}  // namespace misrank
