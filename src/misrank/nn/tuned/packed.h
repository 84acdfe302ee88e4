#pragma once

#include "misrank/kernels/kernels.h"
#include "misrank/nn/execution.h"
#include "misrank/nn/layout.h"

namespace misrank::nn::tuned {

/// A tensor's data, or null if it is undefined.
inline void* data_or_null(const at::Tensor& tensor) { return tensor.defined() ? tensor.data_ptr() : nullptr; }

/// Whether a product's factors are rounded to int8, and whether they are balanced and rotated first. That is for the
/// way forward through a transformer, where a few channels are far larger than the rest. Maps that came through a ReLU
/// do better without it. Gradients do as well, and bear coarser weights too, as no ReLU amplifies their errors.
enum class Rounding : uint8_t { none, plain, rotated, coarse };

inline Rounding forward_rounding(const Execution& execution, Rounding kind) {
  return execution.precision == Precision::int8 ? kind : Rounding::none;
}
inline Rounding backward_rounding(const Execution& execution) {
  return execution.precision >= Precision::int8_backward ? Rounding::coarse : Rounding::none;
}

/// The right side of a product, in the kernels' layout. Everything particular to a precision ends here.
class PackedMatrix {
 public:
  PackedMatrix() = default;
  /// `matrix` is operands [depth, columns], both aligned. A transposed view is packed without a copy.
  PackedMatrix(const at::Tensor& matrix, const kernels::Kernels& kernels, Rounding rounding);

  int64_t columns() const { return columns_; }

  /// Runs `product`, whose weights and columns are these.
  void multiply(kernels::Product product) const;
  /// Contiguous operands [rows, depth] to [rows, columns] of `type`: float, or the operand type.
  at::Tensor multiply(const at::Tensor& input, at::ScalarType type, kernels::Epilogue epilogue = {}) const;

 private:
  kernels::Quantization quantization() const;

  const kernels::Kernels* kernels_ = nullptr;
  at::Tensor packed_;
  at::Tensor scales_;   // of int8: [2, columns], with the totals
  at::Tensor balance_;  // of rotated int8
  bool coarse_ = false;
  int64_t depth_ = 0;
  int64_t columns_ = 0;
};

/// An affine map and its transpose, with both sizes padded to the alignment.
class PackedAffine {
 public:
  /// Only a `large` one is ever int8.
  PackedAffine(const Affine& weights, const Execution& execution, bool large);

  int64_t outputs() const { return forward_.columns(); }
  at::Tensor forward(const at::Tensor& input, at::ScalarType type, kernels::Epilogue epilogue = {}) const;
  at::Tensor backward(const at::Tensor& gradient, at::ScalarType type, const kernels::Epilogue& epilogue = {}) const {
    return backward_.multiply(gradient, type, epilogue);
  }

 private:
  PackedMatrix forward_;
  PackedMatrix backward_;
  at::Tensor bias_;
};

}  // namespace misrank::nn::tuned
