#include "misrank/attacks/objectives.h"

namespace misrank {
namespace {

struct MiFgsm final : Attack {
  MiFgsm(const Plan& plan, const Context& context) : plan(plan), context(context) {}

  Proposal propose(Batch& batch) const override {
    SignAscent ascent(batch, plan, {.momentum = plan.settings.number("momentum")});
    if (!can_aim_at_captions(context)) ascent.random_step();
    ascent.climb(away_from_captions_or_self(context, batch), plan.steps);
    return {ascent.images()};
  }

  const Plan& plan;
  const Context& context;
};

}  // namespace

AttackInfo mi_fgsm() {
  return {
      .name = "mi-fgsm",
      .summary = "Gradient steps with momentum, away from an image's captions or its own embedding.",
      .source = "Dong et al., Boosting Adversarial Attacks with Momentum, arXiv:1710.06081",
      .levels = 16,
      .schedule = ten_even_steps(),
      .settings = {{.name = "momentum", .default_value = 1.0, .help = "decay of the summed gradients", .high = 2}},
      .make = make_attack<MiFgsm>,
  };
}

}  // namespace misrank
