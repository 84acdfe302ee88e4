#pragma once

#include "misrank/cuda/program.h"
#include "misrank/kernels/activation.h"

namespace misrank::cuda {

/// What a transformer does between its products, each in one pass over [rows, width]. Widths are multiples of 8.
/// Products read and write bf16, and the residual stream and biases are floats.
class RowKernels {
 public:
  explicit RowKernels(c10::Device device);

  /// Rows with mean 0 and variance 1, and what each was multiplied by.
  struct Normal {
    at::Tensor rows;
    at::Tensor scales;
  };
  Normal normalize(const at::Tensor& stream, float epsilon) const;
  /// The stream's gradient, which includes `residual`.
  at::Tensor normalize_backward(const at::Tensor& gradient, const Normal& normal, const at::Tensor& residual) const;

  /// `bias` may be undefined.
  at::Tensor add(const at::Tensor& stream, const at::Tensor& product, const at::Tensor& bias = {}) const;

  /// One of the GELUs, of the sum.
  at::Tensor activate(const at::Tensor& product, const at::Tensor& bias, kernels::Activation activation) const;
  /// In place, on `gradient`.
  void activate_backward(const at::Tensor& gradient, const at::Tensor& product, const at::Tensor& bias,
                         kernels::Activation activation) const;

 private:
  Program run_;
};

}  // namespace misrank::cuda
