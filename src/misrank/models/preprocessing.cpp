#include "misrank/models/preprocessing.h"

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include <cmath>
#include <utility>

#include "misrank/base/error.h"
#include "misrank/models/resizing.h"
#include "misrank/nn/autograd.h"
#include "misrank/nn/sequences.h"

namespace misrank {
namespace {

constexpr int64_t rows_at_a_time = 512;  // bounds the memory that a large image takes

/// Keeps the centre of a sliver, which would otherwise be enlarged to gigabytes only to be cropped.
at::Tensor limit_aspect(const at::Tensor& images) {
  constexpr int64_t most = 64;
  const int64_t longer = images.size(2) > images.size(3) ? 2 : 3;
  const int64_t length = std::min(images.size(longer), most * images.size(5 - longer));
  return images.narrow(longer, (images.size(longer) - length) / 2, length);
}

/// Along the last axis, a few columns at a time, because each reads only a narrow band. Grey levels are rounded.
at::Tensor lanczos_columns(const at::Tensor& images, int64_t to) {
  constexpr int64_t together = 64;
  constexpr double lobes = 3;
  const double scale = double(images.size(-1)) / double(to);
  const double stretch = std::max(scale, 1.0);
  const at::ScalarType type = images.is_floating_point() ? images.scalar_type() : at::kFloat;
  std::vector<at::Tensor> bands;
  for (int64_t first = 0; first < to; first += together) {
    const int64_t last = std::min(first + together, to);
    const int64_t begin = std::max<int64_t>(0, std::lround(double(first) * scale - lobes * stretch) - 1);
    const int64_t end = std::min<int64_t>(images.size(-1), std::lround(double(last) * scale + lobes * stretch) + 1);
    const at::Tensor centres = (at::arange(first, last, at::kDouble) + 0.5) * scale;
    const at::Tensor distances = (at::arange(begin, end, at::kDouble).unsqueeze(1) + 0.5 - centres) / stretch;
    const at::Tensor weights = distances.sinc() * (distances / lobes).sinc() * (distances.abs() < lobes);
    const at::Tensor band =
        images.slice(-1, begin, end).to(type).matmul((weights / weights.sum(0)).to(images.device(), type));
    bands.push_back(images.is_floating_point() ? band : band.round().clamp_(0, 255).to(at::kByte));
  }
  return at::cat(bands, -1);
}

/// ATen's antialiased filters follow Pillow's, which the models were trained with.
Resize antialiased(Preprocessing::Filter filter) {
  return [filter](const at::Tensor& images, at::IntArrayRef size) {
    if (filter == Preprocessing::Filter::lanczos) {
      return lanczos_columns(lanczos_columns(images, size[1]).mT(), size[0]).mT();
    }
    return filter == Preprocessing::Filter::bicubic ? at::_upsample_bicubic2d_aa(images, size, false)
                                                    : at::_upsample_bilinear2d_aa(images, size, false);
  };
}

/// `resize` gives a way to resize with the filter that it is given.
at::Tensor resize_and_crop(const Preprocessing& input, at::Tensor images,
                           const std::function<Resize(Preprocessing::Filter)>& resize) {
  if (input.height == 0) {
    const int64_t longer = std::max(images.size(2), images.size(3));
    if (longer <= input.max_side) return images;
    const auto shrunk = [&](int64_t axis) {
      return std::max<int64_t>(1, (images.size(axis) * input.max_side + (input.round_crop ? longer / 2 : 0)) / longer);
    };
    return resize(input.filter)(images, {shrunk(2), shrunk(3)});
  }
  std::array<int64_t, 2> size{input.squashed_height, input.squashed_width};
  if (input.short_side > 0) {
    images = limit_aspect(images);
    const int64_t shorter = std::min(images.size(2), images.size(3));
    size = {input.short_side * images.size(2) / shorter, input.short_side * images.size(3) / shorter};
  }
  const auto offset = [&](int64_t excess) { return input.round_crop ? std::lrint(0.5 * double(excess)) : excess / 2; };
  return resize(input.filter)(images, size)
      .narrow(2, offset(size[0] - input.height), input.height)
      .narrow(3, offset(size[1] - input.width), input.width);
}

/// For uint8 images, which ATen resizes fastest with their channels last.
Resize make_uint8_resize(Preprocessing::Filter filter) {
  return [filter](const at::Tensor& images, at::IntArrayRef size) {
    return antialiased(filter)(images.contiguous(at::MemoryFormat::ChannelsLast), size);
  };
}

}  // namespace

at::Tensor Preprocessing::operator()(const at::Tensor& image) const {
  return resize_and_crop(*this, image.unsqueeze(0), make_uint8_resize)[0].contiguous();
}

at::Tensor Preprocessing::exactly(const at::Tensor& image) const {
  // Pillow has weights of 22 bits, and rounds to grey levels after the rows and again after the columns.
  const auto pillow = [](Filter kind) -> Resize {
    return [kind](const at::Tensor& images, at::IntArrayRef size) {
      at::Tensor levels = images;
      for (const int64_t length : {size[1], size[0]}) {
        const at::Tensor weights = resizing_weights(levels.size(3), length, antialiased(kind), at::kDouble) * 0x1p22;
        const at::Tensor rounded = (weights + 0.5 * weights.sign()).trunc() * 0x1p-22;
        std::vector<at::Tensor> bands = levels.split(rows_at_a_time, 2);
        for (at::Tensor& band : bands) {
          band = (band.to(at::kDouble).matmul(rounded) + 0.5).floor_().clamp_(0, 255).to(at::kByte);
        }
        levels = at::cat(bands, 2).transpose(2, 3);
      }
      return levels;
    };
  };
  return resize_and_crop(*this, image.unsqueeze(0), pillow)[0].contiguous();
}

at::Tensor Preprocessing::of_batch(const at::Tensor& images) const {
  const auto by_products = [](Filter kind) -> Resize {
    return [kind](const at::Tensor& batch, at::IntArrayRef size) {
      return resize_by_products(batch, size, antialiased(kind), filter_names[std::to_underlying(kind)]).clamp(0, 1);
    };
  };
  return resize_and_crop(*this, images, by_products);
}

at::Tensor Preprocessing::of_rounded_batch(const at::Tensor& images) const {
  const int64_t shorter_side = std::min(images.size(2), images.size(3));
  const bool keeps_size =
      height == 0 || short_side == shorter_side || (squashed_height == height && squashed_width == width);
  if (keeps_size && fits(images)) return images;
  const at::Tensor resized = resize_and_crop(*this, convert_to_uint8(images).cpu(), make_uint8_resize);
  at::Tensor values = to_unit_range(resized.contiguous().to(images.device()));
  if (!nn::tracks_gradient(images)) return values;
  return nn::with_gradient(of_batch(images), values, [](const at::Tensor& gradient) { return gradient; });
}

bool Preprocessing::fits(const at::Tensor& image) const {
  if (height == 0) return std::max(image.size(-2), image.size(-1)) <= max_side;
  return image.size(-2) == height && image.size(-1) == width;
}

void Preprocessing::check(const at::Tensor& images, const std::string& model) const {
  if (images.dim() == 4 && images.numel() > 0 && images.size(1) == 3 && images.scalar_type() == at::kFloat &&
      (height == 0 || fits(images))) {
    return;
  }
  throw InputError("{} reads float32 images [N, 3, {}] from 0 to 1, and was given {} {}. Convert or resize them.",
                   model, height == 0 ? "height, width" : fmt::format("{}, {}", height, width),
                   c10::toString(images.scalar_type()), images.sizes().vec());
}

std::string Preprocessing::describe() const {
  if (height == 0) return fmt::format("each image at its own size, up to {} pixels", max_side);
  const std::string_view kind = filter_names[std::to_underlying(filter)];
  std::string text = short_side > 0 ? fmt::format("{} resize of the short side to {}", kind, short_side)
                                    : fmt::format("{} resize to {}x{}", kind, squashed_width, squashed_height);
  if (squashed_height != height || squashed_width != width) text += fmt::format(", centre crop {}x{}", width, height);
  return text;
}

at::Tensor Normalization::operator()(const at::Tensor& images) const {
  const auto per_channel = [&](at::ArrayRef<float> values) {
    return nn::send(at::tensor(values).to(images.scalar_type()).view({3, 1, 1}), images.device());
  };
  return (images - per_channel(mean)).mul_(per_channel(deviation).reciprocal());
}

at::Tensor to_unit_range(const at::Tensor& levels) { return levels.to(at::kFloat).div_(255); }

at::Tensor convert_to_uint8(const at::Tensor& images) {
  return (images.detach() * 255).round_().clamp_(0, 255).to(at::kByte);
}

}  // namespace misrank
