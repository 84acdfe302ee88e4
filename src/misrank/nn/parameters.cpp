#include "misrank/nn/parameters.h"

namespace misrank::nn {

Parameters Parameters::operator/(const std::string& scope) const {
  Parameters inner = *this;
  inner.prefix_ += scope + ".";
  return inner;
}

Affine Parameters::affine(const std::string& name, int64_t inputs, int64_t outputs, bool bias) const {
  return {tensor(name + ".weight", {outputs, inputs}), bias ? tensor(name + ".bias", {outputs}) : at::Tensor()};
}

LayerNorm Parameters::layer_norm(const std::string& name, int64_t width, double epsilon) const {
  return {tensor(name + ".weight", {width}), tensor(name + ".bias", {width}), epsilon};
}

BatchNorm Parameters::batch_norm(const std::string& name, int64_t width) const {
  const Parameters norm = *this / name;
  return {norm.tensor("weight", {width}), norm.tensor("bias", {width}), norm.tensor("running_mean", {width}),
          norm.tensor("running_var", {width})};
}

ConvNorm Parameters::conv(const std::string& name, int64_t inputs, int64_t outputs, int64_t size,
                          int64_t stride) const {
  return {tensor(name + ".weight", {outputs, inputs, size, size}), stride};
}

ConvNorm Parameters::conv_norm(const std::string& name, int64_t inputs, int64_t outputs, int64_t size,
                               int64_t stride) const {
  ConvNorm both = conv(name + ".conv", inputs, outputs, size, stride);
  both.norm = batch_norm(name + ".norm", outputs);
  return both;
}

}  // namespace misrank::nn
