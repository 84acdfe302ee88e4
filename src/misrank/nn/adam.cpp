#include "misrank/nn/adam.h"

#include <ATen/ATen.h>

#include <cmath>

namespace misrank::nn {

void Adam::step(const at::Tensor& values, const at::Tensor& gradient, double rate, int64_t number) const {
  constexpr double mean_decay = 0.9;
  constexpr double squares_decay = 0.999;
  const auto warmed = [&](double decay) { return 1 - std::pow(decay, static_cast<double>(number)); };
  mean.lerp_(gradient, 1 - mean_decay);
  squares.mul_(squares_decay).addcmul_(gradient, gradient, 1 - squares_decay);
  values.addcdiv_(mean, (squares / warmed(squares_decay)).sqrt_().add_(1e-8), rate / warmed(mean_decay));
}

}  // namespace misrank::nn
