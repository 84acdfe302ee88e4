#include "misrank/attacks/planning.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "misrank/attacks/catalog.h"
#include "misrank/base/error.h"

namespace misrank {
namespace {

const AttackInfo& find_attack(const std::string& name) {
  std::vector<std::string> names;
  for (const AttackInfo& info : attack_catalog()) {
    if (info.name == name) return info;
    names.push_back(info.name);
  }
  throw InputError("--attack {}: there is no such attack. Use one of {}.", name, fmt::join(names, ", "));
}

void refuse_if(bool given, const std::string& option, std::string_view reason) {
  if (given) throw IdleOption(option, reason);
}

Budget plan_budget(const AttackRequest& request, const AttackInfo& info, bool data_has_captions) {
  Budget budget{
      .levels = request.eps.value_or("paper") == "paper" ? info.levels : parse_levels(request.eps.value_or("")),
      .passes = request.passes};
  refuse_if(budget.levels > 0 && info.levels == 0, "--eps", info.name + " changes only captions");
  refuse_if(request.passes && info.levels == 0, "--passes", info.name + " changes only captions");
  if (request.max_words && *request.max_words != "paper") {
    budget.words = WordBudget(*request.max_words);
    refuse_if(budget.words.any() && !info.words, "--max-words", info.name + " changes only images");
    refuse_if(budget.words.any() && !data_has_captions, "--max-words", "the data has no captions");
  } else if (info.words && data_has_captions) {
    budget.words = *info.words;
  }
  if (budget.levels == 0 && !budget.words.any()) {
    throw InputError("With --eps 0 and no words to change, {} would do nothing. Use --eps 1/255 or more.", info.name);
  }
  return budget;
}

void plan_steps(Plan& plan, const AttackRequest& request, const Schedule& schedule) {
  const auto passes = [&](int64_t steps) { return schedule.passes(steps, plan) * double(plan.adaptation.draws()); };
  const auto allowed = static_cast<double>(request.passes.value_or(0));
  if (request.passes && !request.steps && schedule.fills_passes) {
    for (plan.steps = 1; passes(plan.steps + 1) <= allowed;) ++plan.steps;
  } else {
    plan.steps = request.steps.value_or(schedule.steps(plan));
  }
  if (request.passes && passes(plan.steps) > allowed) {
    throw InputError("--passes {}: {} needs {} for {} step(s). Allow more passes{}.", *request.passes, request.name,
                     passes(plan.steps), plan.steps, request.steps ? ", or leave out --steps" : "");
  }
  if (passes(plan.steps) == 0) {
    throw InputError("--steps {}: {} would take only its random first step. Use 2 or more.", plan.steps, request.name);
  }
  plan.alpha =
      request.alpha ? parse_pixel_change("--alpha", *request.alpha) : schedule.alpha(plan.budget.eps(), plan.steps);
  if (request.alpha && plan.alpha == 0) throw InputError("--alpha 0 would change no pixel. Use a step such as 1/255.");
}

}  // namespace

Plan plan_attack(const AttackRequest& request, bool data_has_captions) {
  const AttackInfo& info = request.own ? *request.own : find_attack(request.name);
  if (info.needs_text && !data_has_captions) {
    throw InputError(
        "{} needs images with captions, and the data has none. Use captioned data, or an image attack such as odfa.",
        info.name);
  }
  Plan plan;
  plan.info = &info;
  plan.adaptation = request.adaptation;
  plan.budget = plan_budget(request, info, data_has_captions);
  plan.settings = Settings(info.settings, request.settings, info.name);

  const bool images = plan.budget.levels > 0;
  refuse_if(request.alpha && !images, "--alpha",
            info.levels == 0 ? info.name + " changes only captions" : "--eps is 0");
  for (const Setting& setting : info.settings) {
    if (!plan.settings.was_assigned(setting.name)) continue;
    refuse_if(setting.concern == Concern::images && !images, "--set " + setting.name, "--eps is 0");
    refuse_if(setting.concern == Concern::captions && !plan.budget.words.any(), "--set " + setting.name,
              "--max-words is 0");
  }
  if (info.schedule && (images || info.schedule->moves_captions)) {
    plan_steps(plan, request, *info.schedule);
  } else {
    const std::string reason = info.schedule ? "--eps is 0" : info.name + " has no schedule of steps";
    refuse_if(request.steps.has_value(), "--steps", reason);
    refuse_if(request.alpha.has_value(), "--alpha", reason);
    refuse_if(request.passes && info.schedule, "--passes", reason);
    refuse_if(request.passes && !info.runs_models, "--passes", info.name + " runs no model");
  }
  info.check(plan);
  return plan;
}

}  // namespace misrank
