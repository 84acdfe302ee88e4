#include "misrank/report/paper_tables.h"

#include <fmt/format.h>

#include <algorithm>

#include "misrank/report/columns.h"
#include "misrank/report/naming.h"

namespace misrank {
namespace {

std::string figure(const Document& value, int decimals = 1) {
  return value.is_null() ? "" : fmt::format("{:.{}f}", value.get<double>(), decimals);
}

/// A quick audit has fewer metrics than the others on its task.
const Document& find_fullest_entry(const Group& task) {
  return std::ranges::max(task.second, {}, [](const Member& member) { return member.second->entry.at("clean").size(); })
      .second->entry;
}

ReportTable attacks_by_models(const Group& task) {
  const std::vector<Metric> columns = columns_of(find_fullest_entry(task));
  ReportTable table{.title = task.first + ": scores under attack (* marks the model that was attacked)",
                    .header = {"attack"},
                    .groups = {{"", 1}}};
  std::vector<std::pair<std::string, std::map<std::string, const Document*>>> runs;  // with each model's entry
  for (const auto& [outcome, standing] : task.second) {
    entry_for(runs, outcome->name())[standing->model] = &standing->entry;
    entry_for(table.groups, standing->model) = columns.size();
  }
  const auto models = std::span(table.groups).subspan(1);
  for (size_t i = 0; i < models.size() * columns.size(); ++i)
    table.header.emplace_back(columns[i % columns.size()].heading);

  std::vector<std::string> last_clean;
  for (const auto& [name, entries] : runs) {
    std::vector<std::string> clean{"clean"};
    std::vector<std::string> attacked{name};
    for (const auto& [model, span] : models) {
      const Document* entry = entries.contains(model) ? entries.at(model) : nullptr;
      for (const Metric& column : columns) {
        const bool is_missing = entry == nullptr || !entry->at("clean").contains(column.key);
        clean.push_back(is_missing ? "" : figure(entry->at("clean").at(column.key)));
        attacked.push_back(is_missing ? ""
                                      : figure(entry->at("attacked").at(column.key)) +
                                            (entry->at("role") == "surrogate" ? "*" : ""));
      }
    }
    if (clean != last_clean) table.rows.push_back(last_clean = clean);  // runs on other queries have their own
    table.rows.push_back(attacked);
  }
  return table;
}

ReportTable success_rates(const Group& task) {
  const Document& first = find_fullest_entry(task);
  std::vector<Metric> columns = columns_of(first);
  std::erase_if(columns, [&](const Metric& column) { return !first.at("success").contains(column.key); });
  ReportTable table{.title = task.first + ": both success rates",
                    .labels = 2,
                    .header = {"attack", "model"},
                    .groups = {{"", 2},
                               {"drop: clean minus attacked", columns.size()},
                               {"success: % of the right queries lost (95% interval)", columns.size()}}};
  for (size_t i = 0; i < 2 * columns.size(); ++i) table.header.emplace_back(columns[i % columns.size()].heading);
  for (const auto& [outcome, standing] : task.second) {
    std::vector<std::string> row{outcome->name(), standing->model};
    for (const Metric& column : columns)
      row.push_back(figure(standing->entry.at("drop").value(column.key, Document())));
    for (const Metric& column : columns) {
      const Document rate = standing->entry.at("success").value(column.key, Document());
      row.push_back(rate.is_null() ? ""
                    : rate.at("rate").is_null()
                        ? "none was right"
                        : fmt::format("{} ({} to {}) of {}", figure(rate.at("rate")), figure(rate.at("low")),
                                      figure(rate.at("high")), rate.at("of").dump()));
    }
    table.rows.push_back(row);
  }
  return table;
}

ReportTable controls(const Group& task) {
  const Metric score = leading_score(find_fullest_entry(task));
  ReportTable table{.title = fmt::format("{}: {} beside its controls", task.first, score.heading),
                    .labels = 2,
                    .header = {"attack", "model"}};
  std::vector<std::string> conditions(condition_names.begin(), condition_names.end());
  std::erase_if(conditions, [&](const std::string& name) {
    return std::ranges::none_of(task.second, [&](const Member& member) { return member.second->entry.contains(name); });
  });
  for (const std::string& name : conditions) table.header.push_back(spaced(name));
  for (const auto& [outcome, standing] : task.second) {
    std::vector<std::string> row{outcome->name(), standing->model};
    for (const std::string& name : conditions)
      row.push_back(standing->entry.contains(name) ? figure(standing->entry.at(name).value(score.key, Document()))
                                                   : "");
    table.rows.push_back(row);
  }
  return table;
}

ReportTable costs(const std::vector<Outcome>& outcomes) {
  const bool words =
      std::ranges::any_of(outcomes, [](const Outcome& one) { return !one.results.at("captions").is_null(); });
  ReportTable table{.title = words ? "Budgets, cost and caption quality" : "Budgets and cost",
                    .header = {"attack", "eps", "largest change", "passes an image", "seconds an image"}};
  if (words)
    table.header.insert(table.header.end(),
                        {"words allowed", "% changed", "similarity", "perplexity", "clean perplexity"});
  for (const Outcome& outcome : outcomes) {
    const Document& budget = outcome.results.at("budget");
    std::vector<std::string> row{
        outcome.name() + outcome.on_data, budget.at("eps").dump() + "/255", budget.at("largest_change").dump() + "/255",
        outcome.has_cost() ? figure(outcome.passes) : "", outcome.has_cost() ? figure(outcome.seconds, 2) : ""};
    if (const Document& captions = outcome.results.at("captions"); !captions.is_null()) {
      row.insert(row.end(),
                 {budget.at("max_words"), figure(captions.at("words_changed")), figure(captions.at("similarity"), 2),
                  figure(captions.at("perplexity"), 0), figure(captions.at("clean_perplexity"), 0)});
    }
    row.resize(table.header.size());
    table.rows.push_back(row);
  }
  return table;
}

}  // namespace

std::vector<ReportTable> paper_tables(const std::vector<Outcome>& outcomes) {
  std::vector<ReportTable> tables;
  const std::vector<Group> tasks = group_by(outcomes, &Standing::task);
  for (const auto make : {attacks_by_models, success_rates, controls})
    std::ranges::transform(tasks, std::back_inserter(tables), make);
  tables.push_back(costs(outcomes));
  return tables;
}

}  // namespace misrank
