#include <ATen/ATen.h>

#include <cmath>

#include "misrank/attacks/objectives.h"

namespace misrank {
namespace {

struct SiNiFgsm final : Attack {
  SiNiFgsm(const Plan& plan, const Context& context) : plan(plan), context(context) {}

  Proposal propose(Batch& batch) const override {
    const double momentum = plan.settings.number("momentum");
    SignAscent ascent(batch, plan, {.momentum = momentum});
    if (!can_aim_at_captions(context)) ascent.random_step();
    const Objective objective = away_from_captions_or_self(context, batch);
    const View dimmed = [](const at::Tensor& images, int64_t number) { return images * std::pow(0.5, number); };
    const auto looking_ahead = [&](int64_t step) {  // as Nesterov does
      const at::Tensor ahead =
          step == 1 ? ascent.images() : ascent.images() + plan.alpha * momentum * ascent.velocity();
      return gradient_over_views(objective, ahead, plan.settings.count("scales"), dimmed);
    };
    ascent.follow(looking_ahead, plan.steps);
    return {ascent.images()};
  }

  const Plan& plan;
  const Context& context;
};

}  // namespace

AttackInfo si_ni_fgsm() {
  constexpr Concern images = Concern::images;
  Schedule schedule = ten_even_steps();
  schedule.passes = [](int64_t steps, const Plan& plan) { return double(steps * plan.settings.count("scales")); };
  return {
      .name = "si-ni-fgsm",
      .summary = "Nesterov momentum, on the gradient of the image and of ever darker copies.",
      .source =
          "Lin et al., Nesterov Accelerated Gradient and Scale Invariance for Adversarial Attacks, arXiv:1908.06281",
      .levels = 16,
      .schedule = schedule,
      .settings = {{"scales", int64_t{5}, "copies at each step, each half as bright as the last", images, 1, 16},
                   {"momentum", 1.0, "decay of the summed gradients", images, 0, 2}},
      .make = make_attack<SiNiFgsm>,
  };
}

}  // namespace misrank
