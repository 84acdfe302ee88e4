#pragma once

// The weights of each kind of layer, as checkpoints hold them.

#include <ATen/core/Tensor.h>

#include <optional>
#include <vector>

#include "misrank/kernels/activation.h"

namespace misrank::nn {

using kernels::Activation;

struct Affine {
  at::Tensor weight;     // [outputs, inputs]
  at::Tensor bias = {};  // [outputs], or undefined
};

struct LayerNorm {
  at::Tensor scale;
  at::Tensor shift;
  double epsilon = 0;

  at::Tensor operator()(const at::Tensor& input) const;
};

/// What the two sublayers of a transformer share: x + gain * outer(f(inner(norm(x)))).
struct Sublayer {
  std::optional<LayerNorm> norm;  // absent where the norm follows the sublayer
  Affine inner;
  Affine outer;
  at::Tensor gain = {};  // [width], or undefined
};

struct BatchNorm {
  at::Tensor scale;
  at::Tensor shift;
  at::Tensor mean;
  at::Tensor variance;

  /// What it multiplies by, with its stored statistics.
  at::Tensor gain() const;

  static constexpr double epsilon = 1e-5;
  static constexpr double momentum = 0.1;  // in training
};

/// A convolution, padded by half of an odd kernel, and then a batch norm, a bias or neither.
struct ConvNorm {
  at::Tensor weight;  // [outputs, inputs, size, size]
  int64_t stride = 1;
  std::optional<BatchNorm> norm = {};
  at::Tensor bias = {};

  /// The same function with a bias and no norm.
  ConvNorm folded() const;
  int64_t padding() const { return (weight.size(2) - 1) / 2; }
};

/// Convolutions with a ReLU after each. A residual block adds its input, or its projection, before the last ReLU.
struct ConvBlock {
  std::vector<ConvNorm> path;
  bool residual = false;
  std::optional<ConvNorm> projection = {};
  int64_t pooling = 0;   // the window of a max pooling with stride 2 that follows: 2, or 3 with a padding of 1
  bool careful = false;  // whether it runs as `Execution::careful` says
};

/// A DenseNet's: a norm, a ReLU, `narrowing`, a ReLU and `growing`, whose output is joined to the input.
struct DenseLayer {
  BatchNorm norm;
  ConvNorm narrowing;
  ConvNorm growing;
};

}  // namespace misrank::nn
