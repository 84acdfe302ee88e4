#include "misrank/attacks/gradient_check.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include <algorithm>

#include "misrank/attacks/ascent.h"

namespace misrank {
namespace {

/// A segment through an image, and how many points on it the gradient is averaged over.
struct Segment {
  double half_length;  // for each pixel, as a fraction of its range
  int64_t point_count;
};
constexpr std::array<Segment, 4> segments{{{1.0 / 255, 2}, {1.0 / 4096, 1}, {4.0 / 255, 8}, {16.0 / 255, 16}}};

/// Nothing, if the output does not change along the segment.
std::optional<double> compute_explained_fraction(const nn::Layer& function, const at::Tensor& image, Segment segment,
                                                 Random random, bool is_random) {
  const at::Tensor centre = image.clamp(segment.half_length, 1 - segment.half_length).unsqueeze(0);
  const at::Tensor step = random.signs(centre.sizes()).to(centre.device()) * segment.half_length;
  const auto compute_difference = [&] {
    const at::NoGradGuard no_gradients;
    return function(centre + step) - function(centre - step);
  };
  // The output is projected on its own change, which takes in all of its coordinates with one backward pass. A random
  // model's change is measured twice, so that its noise does not correlate with itself.
  const at::Tensor change = compute_difference();
  if (change.count_nonzero().item<int64_t>() == 0) return std::nullopt;
  const at::Tensor direction = change / change.norm();
  const auto actual = (direction * (is_random ? compute_difference() : change)).sum().item<double>();

  const auto project = [&](const at::Tensor& input) { return (function(input) * direction).sum(1); };
  double predicted = 0;
  for (int64_t point = 0; point < segment.point_count; ++point) {
    const auto count = static_cast<double>(segment.point_count);
    const at::Tensor gradient = gradient_of(project, centre + step * (static_cast<double>(2 * point + 1) / count - 1));
    require_finite(gradient);
    predicted += 2 * (gradient * step).sum().item<double>() / count;
  }
  return predicted / actual;
}

}  // namespace

GradientCheck check_finite_differences(const Model& model, const std::vector<at::Tensor>& images, bool of_class_scores,
                                       bool is_random) {
  const nn::Layer function = [&](const at::Tensor& input) {
    return of_class_scores ? model.classify(input) : model.encode_image(input);
  };
  std::optional<GradientCheck> best;
  for (const Segment& segment : segments) {
    std::vector<double> fractions;
    for (size_t i = 0; i < images.size(); ++i) {
      const auto fraction =
          compute_explained_fraction(function, images[i].to(model.device), segment, Random(i), is_random);
      if (fraction && std::isfinite(*fraction)) fractions.push_back(*fraction);
    }
    if (fractions.empty()) continue;
    std::ranges::sort(fractions);
    const GradientCheck median{fractions[fractions.size() / 2]};
    if (median.passed()) return median;
    if (!best || std::abs(median.explained_fraction - 1) < std::abs(best->explained_fraction - 1)) best = median;
  }
  return best.value_or(GradientCheck());
}

}  // namespace misrank
