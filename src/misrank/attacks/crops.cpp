#include "misrank/attacks/crops.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <array>
#include <cmath>
#include "misrank/nn/repeatable.h"

namespace misrank {
namespace {

/// As torchvision's RandomResizedCrop draws it.
at::Tensor random_crop(const at::Tensor& image, Random& random) {
  const int64_t height = image.size(2);
  const int64_t width = image.size(3);
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area = random.between(0.4, 0.8) * static_cast<double>(height * width);
    const double aspect = std::pow(4.0 / 3, random.between(-1, 1));
    const int64_t rows = std::lround(std::sqrt(area / aspect));
    const int64_t columns = std::lround(std::sqrt(area * aspect));
    if (rows < 1 || columns < 1 || rows > height || columns > width) continue;
    const at::Tensor band = image.narrow(2, random.below(height - rows + 1), rows);
    return band.narrow(3, random.below(width - columns + 1), columns);
  }
  return image;
}

/// Three strips of random lengths along `axis`, in a random order.
std::vector<at::Tensor> shuffled_strips(const at::Tensor& image, int64_t axis, Random& random) {
  const std::array shares{random.between(1e-9, 1), random.between(0, 1), random.between(0, 1)};
  const double scale = static_cast<double>(image.size(axis)) / (shares[0] + shares[1] + shares[2]);
  const std::vector<at::Tensor> strips =
      image.tensor_split({std::lround(shares[0] * scale), std::lround((shares[0] + shares[1]) * scale)}, axis);
  const std::vector<int64_t> order = random.choose(3, 3);
  return {strips[order[0]], strips[order[1]], strips[order[2]]};
}

at::Tensor shuffled_blocks(const at::Tensor& image, Random& random) {
  const int64_t first = 2 + random.below(2);
  std::vector<at::Tensor> strips = shuffled_strips(image, first, random);
  for (at::Tensor& strip : strips) strip = at::cat(shuffled_strips(strip, 5 - first, random), 5 - first);
  return at::cat(strips, first);
}

}  // namespace

at::Tensor altered_crop(const at::Tensor& image, Random& random) {
  const at::Tensor crop = nn::bilinear(random_crop(image, random), image.sizes().slice(2));
  const int64_t operation = random.below(8);
  const int64_t axis = 2 + operation % 2;
  switch (operation) {
    case 0:
    case 1:
      return crop.roll(random.below(crop.size(axis)), axis);
    case 2:
    case 3:
      return crop.flip(axis);
    case 4:
      return crop.flip({2, 3});
    case 5:
      return crop * random.between(0, 1);
    case 6:
      return (crop + random.uniform(crop.sizes(), -16.0 / 255, 16.0 / 255).to(crop.device())).clamp(0, 1);
    default:
      return shuffled_blocks(crop, random);
  }
}

}  // namespace misrank
