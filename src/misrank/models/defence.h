#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace misrank {

class Random;

/// Steps that a query goes through before a model reads it. Each keeps its size, and ends in whole grey levels.
class Defence {
 public:
  /// uint8 [3, height, width] on the CPU, saved as a JPEG and read back.
  using Jpeg = std::function<at::Tensor(const at::Tensor& image, int64_t quality)>;

  /// From a text such as "jpeg:75" or "blur:1+jpeg:75". `option` names it in errors.
  Defence(std::string_view option, const std::string& text, const Jpeg& jpeg);

  const std::string& to_string() const { return text_; }
  bool is_random() const { return random_; }

  /// uint8 [3, height, width] to the same, for scoring. Random choices follow from the item, so they are the same under
  /// every attack.
  at::Tensor operator()(const at::Tensor& image, int64_t item) const;
  /// The same operation on a float batch, with a gradient that passes straight through all rounding and coding. Random
  /// choices follow from each image's pixels and from `draw`, which counts from 1, so they are not those that are
  /// scored.
  at::Tensor of_batch(const at::Tensor& images, int64_t draw) const;

  /// What `misrank list defences` prints.
  static std::string listing();

 private:
  /// Of one image, [1, 3, height, width] from 0 to 1.
  using Step = std::function<at::Tensor(const at::Tensor&, Random&)>;

  at::Tensor apply(const at::Tensor& image, Random random) const;

  std::vector<Step> steps_;
  std::string text_;
  bool random_ = false;
};

}  // namespace misrank
