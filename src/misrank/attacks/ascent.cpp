#include "misrank/attacks/ascent.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "misrank/base/error.h"
#include "misrank/nn/autograd.h"

namespace misrank {

at::Tensor gradient_of(const Objective& objective, const at::Tensor& images) {
  const at::Tensor input = images.detach().requires_grad_();
  return nn::gradients(objective(input), {input})[0];
}

int64_t views_at_a_time(int64_t count, int64_t batch) {
  constexpr int64_t most_images = 10;
  const int64_t most = std::max<int64_t>(most_images / batch, 1);
  const int64_t calls = (count + most - 1) / most;
  return (count + calls - 1) / calls;
}

at::Tensor gradient_over_views(const Objective& objective, const at::Tensor& images, int64_t count, const View& view) {
  const int64_t together = views_at_a_time(count, images.size(0));
  at::Tensor sum = at::zeros_like(images);
  for (int64_t first = 0; first < count; first += together) {
    const auto of_views = [&](const at::Tensor& input) {
      std::vector<at::Tensor> views(std::min(together, count - first));
      for (int64_t i = 0; i < std::ssize(views); ++i) views[i] = view(input, first + i);
      return objective(at::cat(views));
    };
    sum += gradient_of(of_views, images);
  }
  return sum;
}

void require_finite(const at::Tensor& gradient) {
  if (!gradient.sum().isfinite().item<bool>()) {
    throw GradientError(
        "The attacked model gave a gradient that is not finite. Check its weights and any square root or division at "
        "zero, or try --precision fp32.");
  }
}

at::Tensor check_gradient(const at::Tensor& gradient, Batch& batch, const std::vector<int64_t>& queries) {
  at::Tensor sizes = gradient.abs().mean({1, 2, 3}, true);
  const at::Tensor known = sizes.cpu();
  require_finite(known);
  for (int64_t i = 0; i < known.size(0); ++i) {
    batch.queries[queries.empty() ? i : queries[i]].stalled |= known.const_data_ptr<float>()[i] == 0;
  }
  return sizes;
}

SignAscent::SignAscent(Batch& batch, const Plan& plan, Options options)
    : batch_(batch),
      eps_(plan.budget.eps()),
      alpha_(plan.alpha),
      options_(options),
      perturbation_(at::zeros_like(batch.images)),
      images_(batch.images) {}

void SignAscent::move(const at::Tensor& change) {
  perturbation_.add_(change).clamp_(-eps_, eps_);
  images_ = (batch_.images + perturbation_).clamp_(0, 1);
  if (options_.forget_clipped) at::sub_out(perturbation_, images_, batch_.images);
}

void SignAscent::random_step() { move(batch_.draw(&Random::signs).mul_(alpha_)); }

void SignAscent::random_start(double low) {
  move(batch_.draw([&](Random& random, at::IntArrayRef shape) { return random.uniform(shape, low * eps_, eps_); }));
}

void SignAscent::step(const at::Tensor& gradient, const at::Tensor& from) {
  const at::Tensor sizes = check_gradient(gradient, batch_);
  if (options_.momentum == 0) {
    velocity_ = gradient;
  } else {
    const at::Tensor normalized = gradient / sizes.clamp_min(1e-30);
    velocity_ = velocity_.defined() ? normalized.add_(velocity_, options_.momentum) : normalized;
  }
  const at::Tensor change = velocity_.sign().mul_(alpha_);
  move(from.defined() ? change + (from - images_) : change);
}

void SignAscent::follow(const std::function<at::Tensor(int64_t step)>& gradient, int64_t steps) {
  for (int64_t done = 1; done <= steps; ++done) {
    step(gradient(done));
    batch_.report(static_cast<double>(done) / static_cast<double>(steps));
  }
}

void SignAscent::climb(const Objective& objective, int64_t steps) {
  follow([&](int64_t) { return gradient_of(objective, images_); }, steps);
}

}  // namespace misrank
