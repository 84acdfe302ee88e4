#pragma once

#include <functional>
#include <string>

#include "misrank/nn/execution.h"
#include "misrank/nn/weights.h"

namespace misrank::nn {

/// Where an architecture gets its weights, by its own dotted names, and how its layers are to run.
class Parameters {
 public:
  /// Gives the float tensor of that name and shape, or throws.
  using Source = std::function<at::Tensor(const std::string& name, at::IntArrayRef shape)>;

  Parameters(Source source, Execution execution) : source_(std::move(source)), execution_(execution) {}

  /// The parameters whose names start with `scope` and a dot.
  Parameters operator/(const std::string& scope) const;
  const Execution& execution() const { return execution_; }

  at::Tensor tensor(const std::string& name, at::IntArrayRef shape) const {
    return source_(prefix_ + name, shape).to(execution_.device);
  }
  Affine affine(const std::string& name, int64_t inputs, int64_t outputs, bool bias = true) const;
  LayerNorm layer_norm(const std::string& name, int64_t width, double epsilon) const;
  BatchNorm batch_norm(const std::string& name, int64_t width) const;
  /// A convolution alone.
  ConvNorm conv(const std::string& name, int64_t inputs, int64_t outputs, int64_t size, int64_t stride = 1) const;
  /// From its `conv` and its `norm`.
  ConvNorm conv_norm(const std::string& name, int64_t inputs, int64_t outputs, int64_t size, int64_t stride) const;

 private:
  Source source_;
  Execution execution_;
  std::string prefix_;
};

}  // namespace misrank::nn
