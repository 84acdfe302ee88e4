// PIRE and TMA as the journal version of ODFA compares with them: Adam on a perturbation that is held within eps.

#include <ATen/ATen.h>
#include <fmt/format.h>

#include "misrank/attacks/feature_attacks.h"
#include "misrank/base/error.h"
#include "misrank/nn/adam.h"

namespace misrank {
namespace {

int64_t usual_steps(const Plan& plan) {
  return plan.settings.choice("length") == "long" ? 100 : grey_level_steps().steps(plan);
}

template <Describe (*Features)(Stage)>
struct AdamAttack final : Attack {
  AdamAttack(const Plan& plan, const Context& context) : plan(plan), context(context) {}

  Proposal propose(Batch& batch) const override {
    const Objective distance = distance_from_clean(context, batch, Features(stage_of(plan.settings)));
    SignAscent ascent(batch, plan, {.forget_clipped = false});
    ascent.random_start();
    const nn::Adam adam{at::zeros_like(batch.images), at::zeros_like(batch.images)};
    for (int64_t step = 1; step <= plan.steps; ++step) {
      const at::Tensor gradient = gradient_of(distance, ascent.images()) / 255;  // Adam's epsilon is for grey levels
      check_gradient(gradient, batch);
      const at::Tensor change = at::zeros_like(gradient);
      adam.step(change, gradient, plan.alpha, step);
      ascent.move(change);
      batch.report(static_cast<double>(step) / static_cast<double>(plan.steps));
    }
    return {ascent.images()};
  }

  const Plan& plan;
  const Context& context;
};

}  // namespace

AttackInfo pire() {
  return {.name = "pire",
          .summary = "From uniform noise, Adam raises the distance from the clean image's raw features.",
          .source =
              fmt::format("Liu et al., Who's Afraid of Adversarial Queries?, arXiv:1901.10332, as in {}", odfa_journal),
          .levels = 16,
          .schedule = Schedule{.description = "100 steps of Adam at a rate of 0.1/255",
                               .steps = usual_steps,
                               .alpha = [](double, int64_t) { return 0.1 / 255; }},
          .settings = {{.name = "length",
                        .default_value = "long",
                        .help = "long: 100 steps; short: as many as odfa takes",
                        .choices = {"long", "short"}},
                       features_setting()},
          .check =
              [](const Plan& plan) {
                if (plan.settings.was_assigned("length") && plan.steps != usual_steps(plan)) {
                  throw IdleOption("--set length", "the steps are given");
                }
              },
          .make = make_attack<AdamAttack<raw_features>>};
}

AttackInfo tma() {
  AttackInfo info = pire();
  info.name = "tma";
  info.summary = "From uniform noise, Adam raises the distance from the clean image's unit embedding.";
  info.source = fmt::format(
      "Tolias et al., Targeted Mismatch Adversarial Attack, arXiv:1908.09163, untargeted as in {}", odfa_journal);
  info.make = make_attack<AdamAttack<unit_features>>;
  return info;
}

}  // namespace misrank
