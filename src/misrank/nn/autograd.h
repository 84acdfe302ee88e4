#pragma once

// The only door to autograd's headers, which are slow to compile.

#include <ATen/core/Tensor.h>

#include <functional>
#include <vector>

namespace misrank::nn {

/// Whether a gradient may be asked for with respect to `input`.
bool tracks_gradient(const at::Tensor& input);

/// Makes `output`, computed outside autograd, a differentiable function of `input`. `backward` maps the output's
/// gradient to the input's.
at::Tensor with_gradient(const at::Tensor& input, const at::Tensor& output,
                         std::function<at::Tensor(const at::Tensor&)> backward);

/// The same for several inputs.
at::Tensor with_gradients(at::TensorList inputs, const at::Tensor& output,
                          std::function<std::vector<at::Tensor>(const at::Tensor&)> backward);

/// Calls `function` so that a backward pass reaches `input`, and none of the function's own weights.
at::Tensor input_gradient_only(const std::function<at::Tensor(const at::Tensor&)>& function, const at::Tensor& input);

/// The gradient of the sum of `losses` with respect to each input. It is undefined for one that plays no part.
std::vector<at::Tensor> gradients(const at::Tensor& losses, const std::vector<at::Tensor>& inputs);

}  // namespace misrank::nn
