#include "misrank/models/defence.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>

#include "misrank/base/error.h"
#include "misrank/base/random.h"
#include "misrank/base/settings.h"
#include "misrank/models/preprocessing.h"
#include "misrank/models/resizing.h"
#include "misrank/nn/autograd.h"

namespace misrank {
namespace {

at::Tensor straight_through(const at::Tensor& input, const at::Tensor& output) {
  return nn::with_gradient(input, output, [](const at::Tensor& gradient) { return gradient; });
}

at::Tensor rounded(const at::Tensor& image, double steps = 255) {
  return straight_through(image, (image.detach() * steps).round_().div_(steps));
}

at::Tensor resize_bilinear(const at::Tensor& image, int64_t height, int64_t width) {
  return Preprocessing{.height = height, .width = width, .squashed_height = height, .squashed_width = width}.of_batch(
      image);
}

int64_t share_of(int64_t side, double share) { return std::max<int64_t>(1, std::lround(double(side) * share)); }

at::Tensor jpeg(const at::Tensor& image, double quality, Random& /*random*/, const Defence::Jpeg& codec) {
  const at::Tensor read_back = codec(convert_to_uint8(image)[0].cpu(), std::lround(quality));
  return straight_through(image, to_unit_range(read_back.unsqueeze(0).to(image.device())));
}

at::Tensor resize(const at::Tensor& image, double share, Random& /*random*/, const Defence::Jpeg& /*codec*/) {
  const at::Tensor small = resize_bilinear(image, share_of(image.size(2), share), share_of(image.size(3), share));
  return resize_bilinear(rounded(small), image.size(2), image.size(3));
}

at::Tensor blur(const at::Tensor& image, double deviation, Random& /*random*/, const Defence::Jpeg& /*codec*/) {
  const int64_t reach = std::lround(std::ceil(3 * deviation));
  const at::Tensor offsets = at::arange(-reach, reach + 1, at::kFloat) / deviation;
  // On a GPU, the gradient of ATen's own padding has no fixed order.
  const auto with_edges = [&](const at::Tensor& inner, int64_t axis) {
    const auto edge = [&](int64_t place) { return inner.narrow(axis, place, 1).repeat_interleave(reach, axis); };
    return at::cat({edge(0), inner, edge(-1)}, axis);
  };
  return gaussian_blur(with_edges(with_edges(image, 2), 3), offsets, "valid");
}

at::Tensor bit_depth(const at::Tensor& image, double bits, Random& /*random*/, const Defence::Jpeg& /*codec*/) {
  return rounded(image, std::exp2(bits) - 1);
}

at::Tensor random_crop(const at::Tensor& image, double share, Random& random, const Defence::Jpeg& /*codec*/) {
  at::Tensor window = image;
  for (const int64_t axis : {2, 3}) {
    const int64_t length = share_of(image.size(axis), share);
    window = window.narrow(axis, random.below(image.size(axis) - length + 1), length);
  }
  return resize_bilinear(window, image.size(2), image.size(3));
}

struct Kind {
  std::string_view name;
  std::string_view letter;
  std::string_view amount;  // what the letter stands for
  double low;
  double high;
  bool whole;
  std::string_view example;
  std::string_view summary;
  at::Tensor (*apply)(const at::Tensor&, double amount, Random&, const Defence::Jpeg&);
};

constexpr std::array<Kind, 5> kinds{
    {{"jpeg", "Q", "a quality", 1, 100, true, "75", "Saves the image as a JPEG, as Pillow does, and reads it back.",
      jpeg},
     {"resize", "F", "a share of each side", 0.01, 0.99, false, "0.5",
      "Shrinks the image and enlarges it again, bilinearly with antialiasing.", resize},
     {"blur", "S", "a deviation in pixels", 0.3, 50, false, "1",
      "A Gaussian blur over three deviations each way, with the edges repeated.", blur},
     {"bit-depth", "B", "a number of bits", 1, 7, true, "4", "Rounds each channel to 2^B evenly spaced values.",
      bit_depth},
     {"random-crop", "F", "a share of each side", 0.01, 0.99, false, "0.8",
      "Cuts out a window at a random place, and enlarges it to the whole.", random_crop}}};

std::pair<const Kind&, double> parse_step(std::string_view option, const std::string& text, std::string_view step) {
  const size_t colon = std::min(step.find(':'), step.size());
  const auto* kind = std::ranges::find(kinds, step.substr(0, colon), &Kind::name);
  if (kind == kinds.end()) {
    throw InputError(
        "{} {}: expected jpeg:Q, resize:F, blur:S, bit-depth:B or random-crop:F; several, joined by +; or none.",
        option, text);
  }
  const double amount = parse_number(step.substr(std::min(colon + 1, step.size()))).value_or(0);
  if (amount < kind->low || amount > kind->high || (kind->whole && amount != std::floor(amount))) {
    throw InputError("{0} {1}: expected {2} and {3} from {4} to {5}, such as {2}:{6}.", option, text, kind->name,
                     kind->amount, kind->low, kind->high, kind->example);
  }
  return {*kind, amount};
}

}  // namespace

Defence::Defence(std::string_view option, const std::string& text, const Jpeg& jpeg) {
  for (size_t begin = 0, end = 0; begin <= text.size(); begin = end + 1) {
    end = std::min(text.find_first_of("+,", begin), text.size());
    const auto [kind, amount] = parse_step(option, text, std::string_view(text).substr(begin, end - begin));
    steps_.emplace_back([jpeg, apply = kind.apply, amount = amount](const at::Tensor& image, Random& random) {
      return apply(image, amount, random, jpeg);
    });
    text_ += fmt::format("{}{}:{}", begin > 0 ? "+" : "", kind.name, amount);
    random_ |= kind.apply == random_crop;
  }
}

at::Tensor Defence::apply(const at::Tensor& image, Random random) const {
  at::Tensor defended = rounded(image);
  for (const Step& step : steps_) defended = rounded(step(defended, random));
  return defended;
}

at::Tensor Defence::operator()(const at::Tensor& image, int64_t item) const {
  return convert_to_uint8(apply(to_unit_range(image.unsqueeze(0)), Random(item)))[0];
}

at::Tensor Defence::of_batch(const at::Tensor& images, int64_t draw) const {
  std::vector<at::Tensor> each = images.split(1);
  for (at::Tensor& image : each)
    image = apply(image, Random(random_ ? convert_to_uint8(image).sum().item<int64_t>() : 0, draw));
  return at::cat(each);
}

std::string Defence::listing() {
  std::string text;
  for (const Kind& kind : kinds) {
    text += fmt::format("{0}:{1}\n  {2}\n  {1} is {3}, from {4} to {5}.\n\n", kind.name, kind.letter, kind.summary,
                        kind.amount, kind.low, kind.high);
  }
  return text +
         "Join several with +, as in blur:1+jpeg:75.\n"
         "The ODFA paper's figures for Market-1501, CUB and Food-256 include --target-defence jpeg:75.\n";
}

}  // namespace misrank
