#include "misrank/report/audit_summary.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "misrank/report/columns.h"
#include "misrank/report/naming.h"

namespace misrank {
namespace {

int64_t get_levels(const Document& results) { return results.at("budget").at("eps"); }

/// The first budget at which the entry's first metric, or its detection, is at most half of what it is with no attack.
std::optional<std::pair<size_t, Metric>> find_break(const Document& budgets, size_t index) {
  for (size_t budget = 0; budget < budgets.size(); ++budget) {
    const Document& entry = budgets[budget].at("scores").at(index);
    for (const Metric& metric : {leading_score(entry), columns_of(entry).front()}) {
      const double before = entry.at("unperturbed").at(metric.key);
      if (before > 0 && entry.at("attacked").at(metric.key).get<double>() <= before / 2)
        return std::pair(budget, metric);
    }
  }
  return std::nullopt;
}

void add_headline(AuditSummary& summary, const Document& budgets, size_t index) {
  const auto broken = find_break(budgets, index);
  const Document& results = broken ? budgets[broken->first] : budgets.back();
  const Document& entry = results.at("scores").at(index);
  const Metric metric = broken ? broken->second : leading_score(entry);
  const int64_t levels = get_levels(results);
  const double before = entry.at("unperturbed").at(metric.key);
  const std::string subject = fmt::format("{}: {}{}", get_subject_name(entry), task_name(entry),
                                          entry.value("task", "").contains("_to_") ? " search" : "");
  if (before == 0) {
    return summary.headlines.push_back(
        fmt::format("{} fails with no attack. {} is 0%.", subject, get_long_heading(metric)));
  }
  const std::string status =
      !broken              ? fmt::format("keeps over half of its score at {}/255, the largest budget audited", levels)
      : levels == 1        ? "breaks at 1/255, the smallest change that an image can have"
      : broken->first == 0 ? fmt::format("breaks at {}/255, the smallest budget audited", levels)
                           : fmt::format("breaks at {}/255", levels);
  const Document& interval = entry.at("interval").at(metric.key);
  summary.headlines.push_back(fmt::format("{} {}. {} goes from {:.1f}% to {:.1f}% (95% interval {:.1f}% to {:.1f}%).",
                                          subject, status, get_long_heading(metric), before,
                                          entry.at("attacked").at(metric.key).get<double>(),
                                          interval.at("low").get<double>(), interval.at("high").get<double>()));
  if (broken) summary.breaking_levels = std::min(summary.breaking_levels.value_or(levels), levels);
}

std::string format_difference(const Document& change) {
  const std::string verdict = change.at("verdict");
  return fmt::format("{:+.1f} ({:+.1f} to {:+.1f}){}", change.at("difference").get<double>(),
                     change.at("low").get<double>(), change.at("high").get<double>(),
                     verdict == "unclear" ? "" : " " + verdict);
}

/// A row for no attack and for each budget, and a column for the first metric, mAP and detection.
ReportTable make_comparison_table(const Document& budgets, size_t index, size_t comparison_index) {
  const auto get_comparison = [&](const Document& results) -> const Document& {
    return results.at("scores").at(index).at("comparisons").at(comparison_index);
  };
  const Document& entry = budgets.front().at("scores").at(index);
  const Document& first = get_comparison(budgets.front());
  const bool is_defence = first.at("with") == "undefended";
  const std::string reference = is_defence                       ? "no defence"
                                : first.at("with") == "baseline" ? "the baseline, " + first.value("model", "")
                                                                 : first.value("model", "");
  ReportTable table{.title = fmt::format("{} against {} ({}), in points with 95% intervals", get_subject_name(entry),
                                         reference, task_name(entry)),
                    .header = {""}};
  std::vector<Metric> metrics = columns_of(entry);
  std::erase_if(metrics, [](const Metric& metric) { return metric.k > 1 || metric.kind == Metric::Kind::precision; });
  const auto add_row = [&](std::string label, const Document& differences) {
    table.rows.push_back({std::move(label)});
    for (const Metric& metric : metrics) table.rows.back().push_back(format_difference(differences.at(metric.key)));
  };
  for (const Metric& metric : metrics) table.header.emplace_back(metric.heading);
  add_row(is_defence ? "clean cost" : "no attack", first.at("unperturbed"));
  for (const Document& results : budgets) {
    add_row(fmt::format("{}{}/255", is_defence ? "gain at " : "", get_levels(results)),
            get_comparison(results).at("attacked"));
  }
  return table;
}

void add_verdict(AuditSummary& summary, const Document& results) {
  if (!results.contains("gate")) {
    summary.verdict_text = "No pass or fail: neither --fail-under nor --max-regression was given.";
    return;
  }
  const Document& gate = results.at("gate");
  const bool passed = gate.at("passed");
  summary.verdict = passed ? AuditSummary::Verdict::passed : AuditSummary::Verdict::failed;
  summary.verdict_text =
      fmt::format("{} {}.", passed ? "Passed" : "Failed",
                  fmt::join(gate.value("limits", std::vector<std::string>{"--fail-under"}), " and "));
  summary.failures = gate.at("failures");
}

/// Those that are clearly better than no defence in no metric and at no budget.
std::vector<std::string> find_ineffective_defences(const Document& budgets) {
  std::map<std::string, bool> has_gain;
  for (const Document& results : budgets) {
    for (const Document& entry : results.at("scores")) {
      for (const Document& comparison : entry.value("comparisons", Document::array())) {
        if (comparison.at("with") != "undefended") continue;
        for (const Document& change : comparison.at("attacked"))
          has_gain[entry.at("defence")] |= change.at("verdict") == "better";
      }
    }
  }
  std::vector<std::string> defences;
  for (const auto& [defence, is_effective] : has_gain) {
    if (!is_effective) defences.push_back(defence);
  }
  return defences;
}

void add_next_steps(AuditSummary& summary, const Document& budgets) {
  const Document& first = budgets.front();
  std::vector<std::string>& steps = summary.next_steps;
  if (!first.at("findings").empty())
    steps.emplace_back("Act on the findings first, and audit again: they say how far these scores can be trusted.");
  if (const std::vector<std::string> defences = find_ineffective_defences(budgets); !defences.empty()) {
    steps.push_back(
        fmt::format("Do not rely on {}: there is no clear gain at any budget.", fmt::join(defences, " or ")));
  }
  if (summary.breaking_levels) {
    steps.push_back(fmt::format(
        "If people who gain from a wrong result can supply images, do not rely on this model by itself. Harden it, for "
        "example with misrank train --adversarial fare --eps {}/255, and audit the result with this audit as "
        "--baseline.",
        std::max<int64_t>(*summary.breaking_levels, 2)));
  } else {
    steps.push_back(fmt::format("To find where it breaks, audit at a larger budget, such as --eps {}/255.",
                                std::min<int64_t>(2 * get_levels(budgets.back()), 255)));
  }
  if (first.at("suite").value("quick", false))
    steps.emplace_back("Audit without --quick to attack the other metrics too.");
  if (!first.contains("gate")) {
    steps.push_back(
        fmt::format("To catch regressions, keep this audit and give later ones --baseline with --max-regression {}=2.",
                    columns_of(first.at("scores").front()).front().key));
  }
}

}  // namespace

std::string get_subject_name(const Document& entry) {
  const std::string name = printable(entry.value("short_name", entry.value("model", "")));
  return entry.contains("defence") ? name + " behind " + entry.value("defence", "") : name;
}

AuditSummary summarize_audit(const Document& budgets) {
  AuditSummary summary;
  const Document& first = budgets.front();
  for (size_t index = 0; index < first.at("scores").size(); ++index) {
    add_headline(summary, budgets, index);
    for (size_t i = 0; i < first.at("scores")[index].value("comparisons", Document::array()).size(); ++i) {
      summary.comparisons.push_back(make_comparison_table(budgets, index, i));
    }
  }
  if (first.at("findings").empty()) {
    summary.trust =
        "The attacks worked as they should, so these scores can be trusted. That does not make them good scores.";
  }
  add_verdict(summary, first);
  add_next_steps(summary, budgets);
  return summary;
}

}  // namespace misrank
