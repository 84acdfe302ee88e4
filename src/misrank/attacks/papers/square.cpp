// Square Attack: a random search among the corners of the budget, which needs no gradient.

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>

#include "misrank/attacks/ranking/objective.h"
#include "misrank/base/error.h"

namespace misrank {
namespace {

/// The share of the image in a square halves after each of these steps.
constexpr std::array<int64_t, 9> halvings{10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000};

/// Gives one square of `signs`, [3, height, width], a colour that it does not already have all over.
void recolour(const at::Tensor& signs, double share, Random& random) {
  const int64_t height = signs.size(1);
  const int64_t width = signs.size(2);
  const int64_t side =
      std::clamp<int64_t>(std::lround(std::sqrt(share * double(height * width))), 1, std::min(height, width));
  const at::Tensor rows = signs.narrow(1, random.below(height - side + 1), side);
  const at::Tensor square = rows.narrow(2, random.below(width - side + 1), side);
  at::Tensor colour = random.signs({3, 1, 1});
  while (square.equal(colour.expand_as(square))) colour = random.signs({3, 1, 1});
  square.copy_(colour);
}

struct Square final : Attack {
  Square(const Plan& plan, const Context& context) : plan(plan), context(context) {}

  Proposal propose(Batch& batch) const override {
    SelectedObjective objective(plan, context, batch);
    const auto images_of = [&](const at::Tensor& signs) {
      return batch.images.add(signs.to(batch.images.device()), plan.budget.eps()).clamp_(0, 1);
    };
    const auto stripes = [](Random& random, at::IntArrayRef shape) {
      return random.signs({3, 1, shape[2]}).expand(shape);
    };
    const at::Tensor best = batch.draw(stripes).cpu();
    const at::Tensor best_losses = objective(images_of(best)).cpu();

    for (int64_t step = 1; step <= plan.steps && !objective.is_done(); ++step) {
      const auto halved = std::ranges::lower_bound(halvings, step) - halvings.begin();
      const double share = plan.settings.number("share") / std::exp2(halved);
      const at::Tensor trial = best.clone();
      for (int64_t i = 0; i < trial.size(0); ++i) recolour(trial[i], share, batch.queries[i].random);
      const at::Tensor losses = objective(images_of(trial)).cpu();
      for (int64_t i = 0; i < trial.size(0); ++i) {
        if (losses[i].item<float>() <= best_losses[i].item<float>()) continue;
        best[i] = trial[i];
        best_losses[i] = losses[i];
      }
      batch.report(static_cast<double>(step) / static_cast<double>(plan.steps));
    }
    return {objective.select_result(images_of(best))};
  }

  const Plan& plan;
  const Context& context;
};

}  // namespace

AttackInfo square() {
  const auto check = [](const Plan& plan) {
    if (plan.alpha != plan.budget.eps()) throw IdleOption("--alpha", "square always moves a pixel by eps");
    check_objective_settings(plan);
  };
  return {.name = "square",
          .summary = "Recolours random squares, and keeps those that raise the loss. It takes no gradient.",
          .source =
              "Andriushchenko et al., Square Attack: a Query-Efficient Black-Box Adversarial Attack via Random Search, "
              "arXiv:1912.00049",
          .levels = 8,
          .schedule = Schedule{.description = "5000 steps of eps, each a forward pass",
                               .steps = [](const Plan&) { return 5000; },
                               .alpha = [](double eps, int64_t) { return eps; },
                               .passes = [](int64_t steps, const Plan&) { return double(steps + 1) / 2; }},
          .settings = with_objective_settings(
              {{"share", 0.8, "of the image in the first squares", Concern::images, 0.001, 1}}, "similarity"),
          .takes_gradients = false,
          .check = check,
          .make = make_attack<Square>};
}

}  // namespace misrank
