#include "misrank/runs/audit/false_robustness.h"

#include <fmt/format.h>

#include <algorithm>

#include "misrank/attacks/request.h"
#include "misrank/metrics/metric.h"

namespace misrank {
namespace {

/// Of the queries that `among` has.
int64_t count_right(const std::vector<Ranking>& rankings, int64_t depth, const std::vector<Ranking>& among) {
  int64_t count = 0;
  for (size_t query = 0; query < rankings.size(); ++query) {
    count += among[query].rank > 0 && rankings[query].is_within(depth) ? 1 : 0;
  }
  return count;
}

/// Fewer queries than this can change places by luck.
int64_t notable(const Subject& subject) { return std::max<int64_t>(2, subject.trials.front().images / 20); }

/// Says by how much a trial of that kind beat the white-box attacks, where it did so most.
std::optional<std::string> greatest_lead(const Subject& subject, Trial::Kind kind) {
  std::optional<std::string> words;
  int64_t greatest = notable(subject) - 1;
  int64_t max_depth = 1;  // that the white-box attacks aimed at
  for (const Trial& trial : subject.trials) {
    if (const Metric* metric = find_metric(trial.objective)) max_depth = std::max(max_depth, metric->k);
  }
  for (const std::vector<Trial>* trials : {&subject.trials, &subject.borrowed}) {
    for (const Trial& trial : *trials) {
      if (trial.kind != kind) continue;
      const Standings white_box = subject.worst(trial.levels, Trial::Kind::white_box);
      const Standings both = worst_of(white_box, trial.standings);
      for (size_t task = 0; task < both.size(); ++task) {
        for (const int64_t depth : recall_depths) {
          const int64_t after = count_right(both[task], depth, trial.standings[task]);
          const int64_t before = count_right(white_box[task], depth, trial.standings[task]);
          if (depth > max_depth || before - after <= greatest) continue;
          greatest = before - after;
          words = fmt::format("At {}/255, {} left {} queries right in the top {}, where gradients left {}.",
                              trial.levels, trial.attack, after, depth, before);
        }
      }
    }
  }
  return words;
}

std::optional<Finding> broken_gradients(const Subject& subject) {
  if (subject.gradient_failure.empty()) return std::nullopt;
  return Finding{"broken_gradients",
                 "The gradient attacks could not run, so the scores overstate robustness. " + subject.gradient_failure};
}

std::optional<Finding> zero_gradients(const Subject& subject) {
  const Trial* most = nullptr;
  for (const Trial& trial : subject.trials) {
    if (trial.kind == Trial::Kind::white_box && trial.stalled > (most == nullptr ? 0 : most->stalled)) most = &trial;
  }
  if (most == nullptr) return std::nullopt;
  return Finding{"masked_gradients",
                 fmt::format("The gradient was zero for {} of {} images under {} at {}/255. Give any rounding or "
                             "threshold in the model a straight-through gradient, or move it out into --defence.",
                             most->stalled, most->images, most->attack, most->levels)};
}

std::optional<Finding> random_model(const Subject& subject) {
  if (subject.model.random_function.empty()) return std::nullopt;
  return Finding{
      "random_model",
      fmt::format("The same input gave two results. The attacks averaged {} draws, and each score is of one. "
                  "If that is not meant, call .eval(); if it is, audit the model without its noise too.",
                  Adaptation::random_draws),
      false};
}

std::optional<Finding> gradient_free_wins(const Subject& subject) {
  const std::optional<std::string> lead = greatest_lead(subject, Trial::Kind::gradient_free);
  if (!lead) return std::nullopt;
  return Finding{"gradient_free_wins",
                 *lead +
                     " So the gradients mislead. Smooth the model's rough steps in its backward pass, or run "
                     "`misrank attack --attack square` for its full 5000 steps."};
}

std::optional<Finding> weak_gradients(const Subject& subject) {
  if (subject.gradient_check.passed()) return std::nullopt;
  return Finding{"weak_gradients",
                 fmt::format("The gradient predicts {:.0f}% of the change that finite differences measure, and a true "
                             "gradient predicts 90% to 110%. So the attacks cannot follow all of the model. Remove "
                             "torch.no_grad() and .detach() from the path between the images and the output.",
                             100 * subject.gradient_check.explained_fraction)};
}

std::optional<Finding> transfer_wins(const Subject& subject) {
  const std::optional<std::string> lead = greatest_lead(subject, Trial::Kind::transferred);
  if (!lead) return std::nullopt;
  return Finding{"transfer_wins", *lead +
                                      " So the gradients mislead. Trust the lower figure, and attack similar "
                                      "models with more --passes and this one as --target."};
}

std::optional<Finding> flat_scores(const Subject& subject, const std::vector<int64_t>& levels) {
  const auto count_survivors = [&](int64_t budget) {
    const std::vector<Ranking> worst = subject.worst(budget, Trial::Kind::white_box).front();
    return count_right(worst, 1, worst);
  };
  const int64_t survivor_count = count_survivors(levels.back());
  for (const int64_t small : levels) {
    if (4 * small > levels.back() || survivor_count < std::max(count_survivors(small), notable(subject))) continue;
    return Finding{
        "flat_scores",
        fmt::format("The gradient attacks left {} queries right at {}/255, and as many at {}/255. A larger "
                    "budget should do more harm. Audit at a larger --eps, and look for saturation in the model.",
                    survivor_count, small, levels.back()),
        false};
  }
  return std::nullopt;
}

std::optional<Finding> huge_budget_fails(const Subject& subject) {
  if (!subject.huge) return std::nullopt;
  const int64_t survivor_count = std::ranges::count(subject.huge->standings.front(), 1, &Ranking::rank);
  if (3 * survivor_count <= subject.huge->images) return std::nullopt;
  return Finding{
      "huge_budget_fails",
      fmt::format("At {}/255, enough to turn any image grey, margin left {} of {} queries right. So the attack "
                  "is failing. Check that the gradient passes through all that the embedding depends on.",
                  subject.huge->levels, survivor_count, subject.huge->images)};
}

}  // namespace

std::vector<Finding> find_false_robustness(const Subject& subject, const std::vector<int64_t>& levels) {
  std::vector<Finding> findings;
  for (const std::optional<Finding>& finding :
       {broken_gradients(subject), zero_gradients(subject), random_model(subject), weak_gradients(subject),
        gradient_free_wins(subject), transfer_wins(subject), flat_scores(subject, levels),
        huge_budget_fails(subject)}) {
    if (finding) findings.push_back(*finding);
  }
  return findings;
}

}  // namespace misrank
