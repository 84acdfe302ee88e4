#include "misrank/models/resizing.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <map>

#include "misrank/nn/autograd.h"

namespace misrank {
namespace {

/// A matrix [from, to] that is zero away from its diagonal, as a few columns at a time with the rows that they read.
class Banded {
 public:
  Banded(const at::Tensor& weights, c10::Device device) {
    constexpr int64_t together = 48;
    for (const at::Tensor& columns : weights.split(together, 1)) {
      const at::Tensor used = columns.abs().sum(1).nonzero();
      const int64_t first = used.numel() > 0 ? used[0].item<int64_t>() : 0;
      const int64_t last = used.numel() > 0 ? used[-1].item<int64_t>() : 0;
      bands_.emplace_back(first, columns.slice(0, first, last + 1).contiguous().to(device));
    }
  }

  /// [rows, from] to [to, rows]. Doing that for each axis in turn needs no other transposing.
  at::Tensor times(const at::Tensor& rows) const {
    std::vector<at::Tensor> parts;
    parts.reserve(bands_.size());
    for (const auto& [first, weights] : bands_)
      parts.push_back(weights.t().mm(rows.narrow(1, first, weights.size(0)).t()));
    return at::cat(parts);
  }

 private:
  std::vector<std::pair<int64_t, at::Tensor>> bands_;
};

struct Axis {
  Banded forward;
  Banded backward;
};

std::shared_ptr<const Axis> axis_for(int64_t from, int64_t to, const Resize& resize, std::string_view name,
                                     const at::Tensor& like) {
  constexpr size_t most_kept = 256;
  thread_local std::map<std::string, std::shared_ptr<const Axis>> kept;
  const std::string key =
      fmt::format("{} {} {} {} {}", name, from, to, like.device().str(), c10::toString(like.scalar_type()));
  if (const auto found = kept.find(key); found != kept.end()) return found->second;
  if (kept.size() == most_kept) kept.clear();
  const at::Tensor weights = resizing_weights(from, to, resize, like.scalar_type());
  return kept[key] = std::make_shared<const Axis>(Banded(weights, like.device()), Banded(weights.t(), like.device()));
}

at::Tensor resized(const at::Tensor& images, const Banded& vertical, const Banded& horizontal) {
  const at::Tensor narrowed = horizontal.times(images.reshape({-1, images.size(-1)}));  // [width, planes * height]
  const at::Tensor both = vertical.times(narrowed.view({-1, images.size(-2)}));         // [height, width * planes]
  std::vector<int64_t> shape = images.sizes().vec();
  shape[shape.size() - 2] = both.size(0);
  shape.back() = narrowed.size(0);
  return both.view({both.size(0), narrowed.size(0), -1}).permute({2, 0, 1}).contiguous().view(shape);
}

}  // namespace

at::Tensor resizing_weights(int64_t from, int64_t to, const Resize& resize, at::ScalarType type) {
  constexpr int64_t rows_at_a_time = 512;  // bounds the memory that a large image takes
  std::vector<at::Tensor> parts = at::arange(from).split(rows_at_a_time);
  for (at::Tensor& rows : parts) {
    rows = resize(at::one_hot(rows, from).to(type).view({1, 1, -1, from}), {rows.size(0), to})[0][0];
  }
  return at::cat(parts);
}

at::Tensor resize_by_products(const at::Tensor& images, at::IntArrayRef size, const Resize& resize,
                              std::string_view name) {
  const auto vertical = axis_for(images.size(-2), size[0], resize, name, images);
  const auto horizontal = axis_for(images.size(-1), size[1], resize, name, images);
  return nn::with_gradient(
      images, resized(images.detach(), vertical->forward, horizontal->forward),
      [=](const at::Tensor& gradient) { return resized(gradient, vertical->backward, horizontal->backward); });
}

at::Tensor gaussian_blur(const at::Tensor& images, const at::Tensor& offsets, std::string_view padding) {
  const at::Tensor taps = (-0.5 * offsets.square()).softmax(0).repeat({3, 1}).to(images.device());
  // With channels last, a GPU would give this to cuDNN, which may round to TF32.
  const at::Tensor rows =
      at::conv2d(images.is_cpu() ? images : images.contiguous(), taps.view({3, 1, 1, -1}), {}, 1, padding, 1, 3);
  return at::conv2d(rows, taps.view({3, 1, -1, 1}), {}, 1, padding, 1, 3);
}

}  // namespace misrank
