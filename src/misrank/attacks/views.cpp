#include "misrank/attacks/views.h"

#include <ATen/ATen.h>

#include <cmath>
#include <numbers>
#include "misrank/nn/repeatable.h"

namespace misrank {
namespace {

/// Each output pixel reads the input at `matrix` * (x, y, 1), in pixels from the centre. Outside is mid grey.
at::Tensor warp(const at::Tensor& image, const std::array<double, 6>& matrix) {
  const double half_height = static_cast<double>(image.size(1)) / 2;
  const double half_width = static_cast<double>(image.size(2)) / 2;
  const at::Tensor theta = at::tensor({matrix[0], matrix[1] * half_height / half_width, matrix[2] / half_width,
                                       matrix[3] * half_width / half_height, matrix[4], matrix[5] / half_height});
  const at::Tensor grid =
      at::affine_grid_generator(theta.view({1, 2, 3}).to(image.options()), {1, 3, image.size(1), image.size(2)}, false);
  return at::grid_sampler(image.unsqueeze(0) - 0.5, grid, /*bilinear*/ 0, /*zeros*/ 0, false)[0] + 0.5;
}

at::Tensor grey(const at::Tensor& image) { return 0.299 * image[0] + 0.587 * image[1] + 0.114 * image[2]; }

/// Pillow's SMOOTH filter.
at::Tensor smooth(const at::Tensor& image) {
  return (9 * at::avg_pool2d(image, 3, 1, 1, false, false) + 4 * image) / 13;
}

/// Moves away from a duller version of the image, as Pillow's enhancers do.
at::Tensor enhance(const at::Tensor& image, const at::Tensor& dull) {
  return (dull + 1.9 * (image - dull)).clamp(0, 1);
}

at::Tensor augment(const at::Tensor& image, Random& random) {
  const double sign = random.chance(0.5) ? 1 : -1;
  const double cosine = std::numbers::sqrt3 / 2;  // of 30 degrees
  switch (random.below(12)) {
    case 0:
      return warp(image, {cosine, -0.5 * sign, 0, 0.5 * sign, cosine, 0});
    case 1:
      return warp(image, {1, 0.3 * sign, 0, 0, 1, 0});
    case 2:
      return warp(image, {1, 0, 0, 0.3 * sign, 1, 0});
    case 3:
      return warp(image, {1, 0, 10 * sign, 0, 1, 0});
    case 4:
      return warp(image, {1, 0, 0, 0, 1, 10 * sign});
    case 5:  // colour
      return enhance(image, grey(image));
    case 6:  // contrast
      return enhance(image, grey(image).mean());
    case 7:  // brightness
      return enhance(image, at::zeros_like(image));
    case 8:  // sharpness
      return enhance(image, smooth(image));
    case 9:  // posterise to four bits
      return ((image * 255).round() / 16).floor() * 16 / 255;
    case 10:  // solarise
      return at::where(image < 0.5, image, 1 - image);
    default:
      return image;
  }
}

}  // namespace

at::Tensor shrink_and_pad(const at::Tensor& image, Random& random) {
  const int64_t height = image.size(2);
  const int64_t width = image.size(3);
  const int64_t new_width = width - 1 - random.below(width - width * 9 / 10);
  const int64_t new_height = new_width * height / width;
  const int64_t left = random.below(width - new_width + 1);
  const int64_t top = random.below(height - new_height + 1);
  return at::constant_pad_nd(nn::bilinear(image, {new_height, new_width}),
                             {left, width - new_width - left, top, height - new_height - top});
}

at::Tensor diverse_inputs(const at::Tensor& images, std::vector<Query>& queries, double probability) {
  std::vector<at::Tensor> views = images.split(1);
  for (size_t i = 0; i < views.size(); ++i) {
    if (queries[i].random.chance(probability)) views[i] = shrink_and_pad(views[i], queries[i].random);
  }
  return at::cat(views);
}

at::Tensor zoomed(const at::Tensor& image, double most, Random& random) {
  const double factor = std::exp(random.between(-most, most));
  std::vector<int64_t> size;
  std::vector<int64_t> padding;  // the last axis first; a negative one crops
  for (const int64_t axis : {2, 3}) {
    size.push_back(std::lround(factor * double(image.size(axis))));
    const int64_t spare = image.size(axis) - size.back();
    const int64_t before = std::lround(random.between(0, 1) * double(spare));
    padding.insert(padding.begin(), {before, spare - before});
  }
  return at::constant_pad_nd(nn::bilinear(image, size), padding, 0.5);
}

at::Tensor benign_view(const at::Tensor& image, Random& random) {
  const at::Tensor first = random.chance(0.5) ? augment(image, random) : image;
  return random.chance(0.5) ? augment(first, random) : first;
}

std::string reworded(const Caption& caption, Random& random) {
  if (caption.words.size() < 2) return caption.text;
  const int64_t first = random.below(std::ssize(caption.words) - 1);
  const Word& left = caption.words[first];
  const Word& right = caption.words[first + 1];
  if (random.chance(0.5)) return caption.with({{first, right.lower}, {first + 1, left.lower}});
  return caption.text.substr(0, left.begin) + caption.text.substr(right.begin);
}

}  // namespace misrank
