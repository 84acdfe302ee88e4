#include <fmt/format.h>

#include "misrank/attacks/feature_attacks.h"

namespace misrank {
namespace {

struct Sma final : Attack {
  Sma(const Plan& plan, const Context& context) : plan(plan), context(context) {}

  Proposal propose(Batch& batch) const override {
    SignAscent ascent = paper_ascent(batch, plan);
    ascent.random_start();
    ascent.climb(distance_from_clean(context, batch, raw_features(stage_of(plan.settings))), plan.steps);
    return {ascent.images()};
  }

  const Plan& plan;
  const Context& context;
};

}  // namespace

AttackInfo sma() {
  Setting twice = random_start_setting();
  twice.help = "true: add uniform noise twice, as the paper's SMA+RS does";
  return {.name = "sma",
          .summary = "From uniform noise, small steps that raise the distance from the clean image's raw features.",
          .source = fmt::format("Bouniot et al.'s self metric attack, as in {}", odfa_journal),
          .levels = 16,
          .schedule = grey_level_steps(),
          .settings = {twice, features_setting()},
          .make = make_attack<Sma>};
}

}  // namespace misrank
