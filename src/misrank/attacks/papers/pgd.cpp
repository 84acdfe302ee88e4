#include "misrank/attacks/ranking/objective.h"

namespace misrank {
namespace {

struct Pgd final : Attack {
  Pgd(const Plan& plan, const Context& context) : plan(plan), context(context) {}

  Proposal propose(Batch& batch) const override {
    SignAscent ascent(batch, plan, {});
    ascent.random_start();
    SelectedObjective objective(plan, context, batch);
    ascent.climb(std::ref(objective), plan.steps);
    if (objective.is_ranking()) objective(ascent.images());
    return {objective.select_result(ascent.images())};
  }

  const Plan& plan;
  const Context& context;
};

}  // namespace

AttackInfo pgd() {
  return {
      .name = "pgd",
      .summary = "Projected gradient steps from a random start, away from an image's captions or its own embedding.",
      .source = "Madry et al., Towards Deep Learning Models Resistant to Adversarial Attacks, arXiv:1706.06083",
      .levels = 8,
      .schedule = Schedule{
          .description = "10 steps of 2.5 eps / steps",
          .steps = [](const Plan&) { return 10; },
          .alpha = [](double eps, int64_t steps) { return 2.5 * eps / static_cast<double>(steps); },
          .passes = [](int64_t steps,
                       const Plan& plan) { return double(steps) + (get_ranking_metric(plan) != nullptr ? 0.5 : 0); }},
      .settings = with_objective_settings({}, "similarity"),
      .check = check_objective_settings,
      .make = make_attack<Pgd>,
  };
}

}  // namespace misrank
