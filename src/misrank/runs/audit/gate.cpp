#include "misrank/runs/audit/gate.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "misrank/base/error.h"
#include "misrank/metrics/scores.h"

namespace misrank {
namespace {

constexpr double rounding = 1e-9;  // in points

/// Beside defences, the undefended model is only a reference.
bool is_gated(const Subject& subject, const std::vector<Subject>& subjects) {
  return subject.defence || std::ranges::none_of(subjects, [](const Subject& other) { return bool(other.defence); });
}

}  // namespace

std::vector<Gate::Limit> Gate::parse_limits(const std::string& option, const std::vector<std::string>& texts,
                                            const std::vector<Metric>& metrics, bool quick) {
  const bool is_percentage = option == "--fail-under";
  std::vector<std::string> keys;
  std::ranges::transform(metrics, std::back_inserter(keys), &Metric::key);
  std::vector<Limit> limits;
  for (const std::string& text : texts) {
    const std::string name = key_of(text);
    std::string_view amount = std::string_view(text).substr(std::min(name.size() + 1, text.size()));
    const bool has_percent_sign = amount.ends_with('%');
    amount.remove_suffix(has_percent_sign ? 1 : 0);
    const Limit limit{find_metric(name), parse_number(amount).value_or(-1), fmt::format("{} {}", option, text)};
    if (limit.metric == nullptr || !std::ranges::contains(keys, limit.metric->key) || limit.value < 0 ||
        limit.value > 100) {
      throw InputError("{}: expected a score and {}, such as {}={}. The scores {}are {}.", limit.text,
                       is_percentage ? "a percentage" : "percentage points", keys.front(), is_percentage ? 40 : 2,
                       quick ? "of --quick " : "", fmt::join(keys, ", "));
    }
    if (is_percentage && !has_percent_sign && limit.value > 0 && limit.value < 1) {
      throw InputError("{}: could be a share or a percentage. Write {}={:g} or {}%.", limit.text, limit.metric->key,
                       100 * limit.value, text);
    }
    if (std::ranges::contains(limits, limit.metric, &Limit::metric)) {
      throw InputError("{}: {} is given twice. Keep one.", option, limit.metric->key);
    }
    limits.push_back(limit);
  }
  return limits;
}

Gate::Gate(const Options& options, const std::vector<Metric>& metrics, size_t budget_count)
    : min_scores_(parse_limits("--fail-under", options.fail_under, metrics, options.quick)),
      max_regressions_(parse_limits("--max-regression", options.max_regression, metrics, options.quick)) {
  if (!min_scores_.empty() && budget_count != 1) {
    throw InputError("--fail-under needs the one budget that it holds for. Give one --eps, such as 2/255.");
  }
  if (!max_regressions_.empty() && !options.baseline) {
    throw InputError("--max-regression needs an earlier audit to compare with. Name its directory with --baseline.");
  }
}

void Gate::require_can_fail(const std::vector<Subject>& subjects, const std::vector<Task>& tasks,
                            const std::optional<Baseline>& baseline) const {
  // The most that `get_room` gives for a gated subject and a task, from the score of the worst possible ranking.
  const auto find_max_room = [&](const Limit& limit, const auto& get_room) {
    double room = -HUGE_VAL;
    for (const Subject& subject : subjects) {
      for (size_t task = 0; task < tasks.size() && is_gated(subject, subjects); ++task) {
        room = std::max(room, get_room(subject, tasks[task], average_metric(*limit.metric, subject.floors[task])));
      }
    }
    return room;
  };
  for (const Limit& limit : min_scores_) {
    const double floor = -find_max_room(limit, [](const Subject&, const Task&, double lowest) { return -lowest; });
    if (floor < limit.value - rounding) continue;
    throw InputError(
        "{}: cannot fail, because {} is {:.4g}% even with every relevant item ranked last. Raise the limit, gate "
        "another "
        "score, or use a larger gallery.",
        limit.text, limit.metric->key, floor);
  }
  for (const Limit& limit : max_regressions_) {
    const double room = find_max_room(limit, [&](const Subject& subject, const Task& task, double lowest) {
      const std::vector<double> values =
          baseline->find_reference(subject, task).at("scores").at("0").at(limit.metric->key);
      return 100 * std::reduce(values.begin(), values.end()) / static_cast<double>(values.size()) - lowest;
    });
    if (room > limit.value + rounding) continue;
    throw InputError(
        "{}: cannot fail, because the baseline's {} can fall by only {:.4g} points. Allow fewer, or gate another "
        "score.",
        limit.text, limit.metric->key, room);
  }
}

std::vector<std::string> Gate::find_failures(const Subject& subject, const Document& budgets,
                                             size_t entry_index) const {
  const Document& first = budgets.front().at("scores").at(entry_index);
  std::string name = subject.name();
  if (first.contains("protocol")) name += ", " + first.value("protocol", "");
  if (first.value("task", "").contains("text")) name += ", " + first.value("task", "");

  std::vector<std::string> failures;
  for (const Limit& limit : min_scores_) {
    const double score = first.at("attacked").at(limit.metric->key);
    if (score >= limit.value - rounding) continue;
    failures.push_back(fmt::format("{}: {} is {:.4g}%, under {}%.", name, limit.metric->key, score, limit.value));
  }
  for (const Limit& limit : max_regressions_) {
    const auto check = [&](const Document& entry, const char* condition, const std::string& where) {
      const Document& change = entry.at("comparisons").front().at(condition).at(limit.metric->key);
      const double fall = -change.at("difference").get<double>();
      if (fall <= limit.value + rounding) return;
      failures.push_back(fmt::format(
          "{}: {} {} is {:.1f} points under the baseline's (95% interval {:.1f} to {:.1f}), and {} are allowed.", name,
          limit.metric->key, where, fall, -change.at("high").get<double>(), -change.at("low").get<double>(),
          limit.value));
    };
    check(first, "unperturbed", "with no attack");
    for (const Document& results : budgets) {
      check(results.at("scores").at(entry_index), "attacked",
            fmt::format("at {}/255", results.at("budget").at("eps").dump()));
    }
  }

  // Masking has been got round if nothing is left that it could be propping up.
  const auto is_positive = [&](const Limit& limit) { return first.at("attacked").at(limit.metric->key) > 0; };
  if (std::ranges::none_of(min_scores_, is_positive) && std::ranges::none_of(max_regressions_, is_positive))
    return failures;
  for (const Finding& finding : subject.findings) {
    if (!finding.shows_masking) continue;
    failures.push_back(fmt::format("{}: its scores cannot be trusted, because of the finding {}.", name, finding.kind));
  }
  return failures;
}

Document Gate::evaluate(const std::vector<Subject>& subjects, const Document& budgets) const {
  const size_t entry_count = budgets.front().at("scores").size();
  std::vector<std::string> failures;
  for (size_t index = 0; index < entry_count; ++index) {
    const Subject& subject = subjects[index * subjects.size() / entry_count];
    if (is_gated(subject, subjects))
      std::ranges::move(find_failures(subject, budgets, index), std::back_inserter(failures));
  }
  std::vector<std::string> limits;
  for (const auto* list : {&min_scores_, &max_regressions_})
    std::ranges::transform(*list, std::back_inserter(limits), &Limit::text);
  return {{"passed", failures.empty()}, {"failures", failures}, {"limits", limits}};
}

}  // namespace misrank
