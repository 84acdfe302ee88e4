#include "misrank/report/audit_tables.h"

#include <fmt/format.h>

#include <algorithm>

#include "misrank/report/audit_summary.h"
#include "misrank/report/columns.h"

namespace misrank {
namespace {

/// One model on one task, with a row for each budget.
std::string format_entry(const Document& budgets, size_t index) {
  const Document& first = budgets.front().at("scores").at(index);
  const std::vector<Metric> columns = columns_of(first);
  std::vector<Metric> with_intervals = columns;
  std::erase_if(with_intervals, [&](const Metric& metric) {
    return metric.key != columns.front().key && metric.kind != Metric::Kind::average_precision;
  });

  std::string text = fmt::format("{}{:12}{}", format_title(first), "", format_cells(columns));
  for (const Metric& metric : with_intervals) text += fmt::format("{:>16}", fmt::format("{}, 95%", metric.heading));
  text += fmt::format("{:>12}\n  {:<10}{}\n", "first lost", "clean", format_cells(columns, &first.at("clean")));
  if (first.contains("defence") || first.at("unperturbed") != first.at("clean")) {
    text += fmt::format("  {:<10}{}\n", first.contains("defence") ? "defended" : "no attack",
                        format_cells(columns, &first.at("unperturbed")));
  }
  size_t lost_count = 0;
  for (const Document& results : budgets) {
    const Document& entry = results.at("scores").at(index);
    text += fmt::format("  {:<10}{}", results.at("budget").at("eps").dump() + "/255",
                        format_cells(columns, &entry.at("attacked")));
    for (const Metric& metric : with_intervals) {
      const Document& interval = entry.at("interval").at(metric.key);
      text += fmt::format("{:>16}", fmt::format("{:.1f} to {:.1f}", interval.at("low").get<double>(),
                                                interval.at("high").get<double>()));
    }
    text += fmt::format("{:12}\n", entry.at("lost").size() - lost_count);
    lost_count = entry.at("lost").size();
  }
  return text + '\n';
}

std::string format_table(const ReportTable& table) {
  std::vector<std::vector<std::string>> rows = table.rows;
  rows.insert(rows.begin(), table.header);
  std::vector<size_t> widths(table.header.size());
  for (const std::vector<std::string>& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text = printable(table.title) + '\n';
  for (const std::vector<std::string>& row : rows) {
    for (size_t i = 0; i < row.size(); ++i)
      text += fmt::format("  {:<{}}", row[i], i + 1 < row.size() ? widths[i] + 1 : 0);
    text += '\n';
  }
  return text + '\n';
}

}  // namespace

std::string format_audit(const Document& budgets) {
  const Document& first = budgets.front();
  const Document& suite = first.at("suite");
  std::string text =
      fmt::format("{} by suite {}{}: the worst case for each query, in percent\n\n",
                  suite.value("quick", false) ? "Quick audit" : "Audit", suite.at("version").get<int>(),
                  suite.at("standard").get<bool>() ? "" : ", with other than its standard budgets or sample");
  for (size_t index = 0; index < first.at("scores").size(); ++index) text += format_entry(budgets, index);

  const AuditSummary summary = summarize_audit(budgets);
  for (const ReportTable& table : summary.comparisons) text += format_table(table);
  for (const std::string& headline : summary.headlines) text += headline + '\n';
  if (!summary.trust.empty()) text += summary.trust + '\n';
  for (const Document& finding : first.at("findings"))
    text += fmt::format("Finding: {}\n", finding.value("message", ""));
  text += '\n';
  for (const std::string& step : summary.next_steps) text += fmt::format("Next: {}\n", step);
  text += fmt::format("\n{}\n", summary.verdict_text);
  for (const std::string& failure : summary.failures) text += fmt::format("Failed: {}\n", failure);
  return text;
}

}  // namespace misrank
