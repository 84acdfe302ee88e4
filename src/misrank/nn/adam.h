#pragma once

#include <ATen/core/Tensor.h>

namespace misrank::nn {

/// Adam's running moments of one tensor's gradient, with its usual decays.
struct Adam {
  at::Tensor mean;
  at::Tensor squares;

  /// Moves `values` up `gradient`, or down it if `rate` is negative. Steps count from 1.
  void step(const at::Tensor& values, const at::Tensor& gradient, double rate, int64_t number) const;
};

}  // namespace misrank::nn
