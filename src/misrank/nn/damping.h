#pragma once

// Gradients that follow a transformer's skip connections say more about other models than those that go through its
// MLPs and attention scores. Damping favours them. It changes no value on the way forward.

#include "misrank/nn/sequences.h"

namespace misrank::nn {

/// Damps the transformers that this thread runs while it lives.
class Damping {
 public:
  /// [sequences]: the share of the gradient that an MLP passes back. Attention's scores pass its square.
  explicit Damping(at::Tensor shares);
  Damping(const Damping&) = delete;
  Damping& operator=(const Damping&) = delete;
  ~Damping();

  /// [tokens, 1], or undefined if nothing is damped.
  static at::Tensor shares_for(const Sequences& sequences);

 private:
  at::Tensor outer_;
};

/// The `output` of a residual sublayer, whose branch then passes back only those `shares`.
at::Tensor damp_branch(const at::Tensor& input, const at::Tensor& output, const at::Tensor& shares);

/// In place, on the gradient of joined queries, keys and values.
void damp_scores(const at::Tensor& gradient, const at::Tensor& shares);

}  // namespace misrank::nn
