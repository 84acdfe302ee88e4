#pragma once

// A model's gradient against finite differences. An attack can follow only the part of a model that the gradient
// passes through, so a partly detached model would pass for a robust one.

#include "misrank/models/model.h"

namespace misrank {

struct GradientCheck {
  /// The change in the output that the gradient predicts, over the change that occurs. A true gradient gives 1.
  double explained_fraction = 1;

  bool passed() const { return std::abs(explained_fraction - 1) <= 0.1; }
};

/// `images` are float [3, height, width], at the model's input size. It tries several step sizes, because rounding
/// spoils small steps and curvature spoils large ones, and returns the best result.
GradientCheck check_finite_differences(const Model& model, const std::vector<at::Tensor>& images, bool of_class_scores,
                                       bool is_random);

}  // namespace misrank
