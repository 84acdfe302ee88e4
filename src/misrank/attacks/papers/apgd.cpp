// Auto-PGD: momentum, and a step that halves for an image whenever its loss stops rising.

#include <ATen/ATen.h>

#include <algorithm>

#include "misrank/attacks/ranking/objective.h"
#include "misrank/nn/autograd.h"

namespace misrank {
namespace {

/// Images with their losses, [images, 1, 1, 1], and gradients.
struct Point {
  at::Tensor images;
  at::Tensor loss;
  at::Tensor gradient;

  /// Becomes `other` for the chosen images.
  void take(const Point& other, const at::Tensor& chosen) {
    for (const auto part : {&Point::images, &Point::loss, &Point::gradient}) {
      this->*part = at::where(chosen, other.*part, this->*part);
    }
  }
};

class Apgd final : public Attack {
 public:
  Apgd(const Plan& plan, const Context& context) : plan_(plan), context_(context) {}

  Proposal propose(Batch& batch) const override {
    SelectedObjective objective(plan_, context_, batch);
    const auto visit = [&](const at::Tensor& images, bool with_gradient) {
      const at::Tensor input = images.detach().requires_grad_(with_gradient);
      const at::Tensor loss = objective(input).view({-1, 1, 1, 1});
      const Point point{images, loss.detach(),
                        with_gradient ? nn::gradients(loss, {input})[0] : at::zeros_like(images)};
      if (with_gradient) check_gradient(point.gradient, batch);
      return point;
    };
    const double eps = plan_.budget.eps();
    const at::Tensor low = (batch.images - eps).clamp_min(0);
    const at::Tensor high = (batch.images + eps).clamp_max(1);

    const at::Tensor noise =
        batch.draw([](Random& random, at::IntArrayRef shape) { return random.uniform(shape, -1, 1); });
    Point current = visit((batch.images + eps * noise / noise.abs().amax({1, 2, 3}, true)).clamp(low, high), true);
    Point best = current;
    at::Tensor previous = current.images;
    at::Tensor sizes = at::full_like(best.loss, plan_.alpha);

    // What a checkpoint asks about the window of steps before it.
    int64_t window = share_of_steps(0.22);
    int64_t checkpoint = window;
    at::Tensor rises = at::zeros_like(best.loss);
    at::Tensor last_loss = at::full_like(best.loss, -INFINITY);
    at::Tensor best_before = best.loss;
    at::Tensor halved = at::ones_like(best.loss, at::kBool);

    for (int64_t step = 1; step <= plan_.steps && !objective.is_done(); ++step) {
      const at::Tensor from = current.images;
      const at::Tensor plain = (from + sizes * current.gradient.sign()).clamp(low, high);
      const double share = step == 1 ? 1 : 0.75;
      current =
          visit((from + share * (plain - from) + (1 - share) * (from - previous)).clamp(low, high), step < plan_.steps);
      previous = from;
      best.take(current, current.loss > best.loss);
      rises += current.loss > last_loss;
      last_loss = current.loss;

      if (step == checkpoint) {
        halved = (rises <= 0.75 * static_cast<double>(window)) | (~halved & (best.loss <= best_before));
        sizes = at::where(halved, sizes / 2, sizes);
        current.take(best, halved);
        best_before = best.loss;
        rises.zero_();
        window = std::max(window - share_of_steps(0.03), share_of_steps(0.06));
        checkpoint += window;
      }
      batch.report(static_cast<double>(step) / static_cast<double>(plan_.steps));
    }
    return {objective.select_result(best.images)};
  }

 private:
  int64_t share_of_steps(double share) const {
    return std::max<int64_t>(1, static_cast<int64_t>(share * static_cast<double>(plan_.steps)));
  }

  const Plan& plan_;
  const Context& context_;
};

}  // namespace

AttackInfo apgd() {
  return {.name = "apgd",
          .summary = "PGD that sets its own step and keeps its best point, through the model's whole pipeline.",
          .source =
              "Croce and Hein, Reliable Evaluation of Adversarial Robustness with an Ensemble of Diverse "
              "Parameter-free Attacks, arXiv:2003.01690",
          .levels = 8,
          .schedule = Schedule{.description = "100 steps, from a size of 2 eps",
                               .steps = [](const Plan&) { return 100; },
                               .alpha = [](double eps, int64_t) { return 2 * eps; },
                               .passes = [](int64_t steps, const Plan&) { return double(steps) + 0.5; }},
          .settings = with_objective_settings({}, "similarity"),
          .check = check_objective_settings,
          .make = make_attack<Apgd>};
}

}  // namespace misrank
