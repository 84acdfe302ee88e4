#pragma once

#include "misrank/cuda/program.h"

namespace misrank::cuda {

/// Self-attention in bf16, for sequences of any lengths in one launch. Its sums have a fixed order, on the way back
/// too.
class AttentionKernels {
 public:
  static constexpr int64_t widest_head = 128;

  /// `head_width` is a multiple of 16. Scores are multiplied by `scale`.
  AttentionKernels(int64_t heads, int64_t head_width, float scale, bool causal, c10::Device device);

  struct Input {
    at::Tensor qkv;     // [tokens, 3 * heads * head_width]
    at::Tensor starts;  // int64: each sequence's first row, and then the number of rows
    int64_t longest = 0;
  };
  struct Output {
    at::Tensor mixed;     // [tokens, heads * head_width]
    at::Tensor log_sums;  // [tokens, heads]: each softmax's denominator, as a power of 2
  };
  Output forward(const Input& input) const;
  /// From the gradient of `mixed` to that of `qkv`.
  at::Tensor backward(const at::Tensor& gradient, const Input& input, const Output& output) const;

 private:
  template <typename... Tensors>
  void run(const char* kernel, const Input& input, const Tensors&... tensors) const;

  int64_t heads_;
  float scale_;
  Program program_;
};

}  // namespace misrank::cuda
