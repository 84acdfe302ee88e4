#include "misrank/nn/autograd.h"

#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>

namespace misrank::nn {
namespace {

struct Step : torch::CustomClassHolder {
  at::Tensor output;
  std::function<std::vector<at::Tensor>(const at::Tensor&)> backward;
};

struct Precomputed : torch::autograd::Function<Precomputed> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, at::TensorList /*inputs*/,
                            const c10::intrusive_ptr<Step>& step) {
    context->saved_data["step"] = c10::IValue::make_capsule(step);
    // A new handle: `backward` may hold the output, and would otherwise keep its own graph alive.
    return std::exchange(step->output, {}).detach();
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 torch::autograd::variable_list gradients) {
    const auto step = c10::static_intrusive_pointer_cast<Step>(context->saved_data["step"].toCapsule());
    torch::autograd::variable_list all = step->backward(gradients[0]);
    all.emplace_back();  // for the step
    return all;
  }
};

}  // namespace

bool tracks_gradient(const at::Tensor& input) { return at::GradMode::is_enabled() && input.requires_grad(); }

at::Tensor with_gradients(at::TensorList inputs, const at::Tensor& output,
                          std::function<std::vector<at::Tensor>(const at::Tensor&)> backward) {
  if (std::ranges::none_of(inputs, tracks_gradient)) return output;
  const auto step = c10::make_intrusive<Step>();
  step->output = output;
  step->backward = std::move(backward);
  return Precomputed::apply(inputs, step);
}

at::Tensor with_gradient(const at::Tensor& input, const at::Tensor& output,
                         std::function<at::Tensor(const at::Tensor&)> backward) {
  return with_gradients({input}, output, [backward = std::move(backward)](const at::Tensor& gradient) {
    return std::vector{backward(gradient)};
  });
}

at::Tensor input_gradient_only(const std::function<at::Tensor(const at::Tensor&)>& function, const at::Tensor& input) {
  const at::AutoGradMode mode(tracks_gradient(input));
  const at::Tensor leaf = input.detach().requires_grad_(tracks_gradient(input));
  at::Tensor output = function(leaf);
  if (!output.requires_grad()) return output;
  return with_gradient(input, output, [=](const at::Tensor& gradient) {
    return torch::autograd::grad({output}, {leaf}, {gradient}, /*retain_graph=*/true)[0];
  });
}

std::vector<at::Tensor> gradients(const at::Tensor& losses, const std::vector<at::Tensor>& inputs) {
  return torch::autograd::grad({losses.sum()}, inputs, {}, std::nullopt, /*create_graph=*/false, /*allow_unused=*/true);
}

}  // namespace misrank::nn
