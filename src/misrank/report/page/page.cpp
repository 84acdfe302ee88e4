#include "misrank/report/page/page.h"

#include <fmt/format.h>
#include <page_files.h>

#include <algorithm>

#include "misrank/base/progress.h"
#include "misrank/report/naming.h"
#include "misrank/report/page/charts.h"
#include "misrank/report/page/examples.h"
#include "misrank/report/page/markup.h"
#include "misrank/report/page/provenance.h"
#include "misrank/report/page/summary.h"
#include "misrank/report/paper_tables.h"
#include "misrank/runs/setup/output.h"

namespace misrank {
namespace {

constexpr size_t most_cards = 48;  // which keeps a page under about 10 MB

Document describe_chart(const std::string& svg, const std::string& title) {
  return {{"svg", svg}, {"url", data_url("image/svg+xml", svg)}, {"file", plain_name(title).substr(0, 120) + ".svg"}};
}

/// Each run whose images stand for the outcomes, with its name.
std::vector<std::pair<std::string, Outcome>> pictured_runs(const std::vector<Outcome>& outcomes) {
  std::vector<std::pair<std::string, Outcome>> runs;
  for (const Outcome& outcome : outcomes) {
    for (const fs::path& folder : outcome.runs) {
      Outcome run = outcome.is_audit() ? read_outcome(folder) : outcome;
      std::string name = outcome.name();
      if (outcome.is_audit()) {
        name = fmt::format("{} in the {}", run.attack(), name);
        run.on_data = outcome.on_data;
        for (Standing& standing : run.standings) {
          standing.model =
              std::ranges::find(outcome.standings, standing.entry.at("model"), [](const Standing& audited) {
                return audited.entry.at("model");
              })->model;
          standing.task = task_name(standing.entry) + outcome.on_data;
        }
      }
      runs.emplace_back(name, std::move(run));
    }
  }
  return runs;
}

void add_examples(Document& page, const std::vector<std::pair<std::string, Outcome>>& runs, Explainer* explainer) {
  std::vector<std::tuple<std::string, const Outcome*, const Standing*>> all;
  for (const auto& [name, run] : runs) {
    for (const Standing& standing : run.standings) all.emplace_back(name, &run, &standing);
  }
  std::ranges::stable_sort(all, {},
                           [](const auto& set) { return std::get<1>(set)->standings[0].entry.at("attacked").front(); });
  const size_t each = all.size() * 6 <= most_cards && explainer == nullptr ? 6 : 3;
  if (all.size() * each > most_cards) {
    page["notes"].push_back(fmt::format(
        "Only {} of {} sets of examples are shown, from the strongest attacks. Report on fewer runs to see the others.",
        most_cards / each, all.size()));
    all.resize(most_cards / each);
  }
  // A model's examples come together, so that it is loaded once.
  std::vector<std::string> models;
  models.reserve(all.size());
  for (const auto& set : all) models.push_back(std::get<2>(set)->model);
  std::ranges::stable_sort(all, {},
                           [&](const auto& set) { return std::ranges::find(models, std::get<2>(set)->model); });
  Progress progress("Drawing examples", static_cast<double>(all.size()));
  for (const auto& [name, run, standing] : all) {
    progress.update(static_cast<double>(page["examples"].size()));
    page["examples"].push_back({{"title", fmt::format("{}: {}", standing->subject(), name)},
                                {"open", page["examples"].empty()},
                                {"cards", example_cards(*run, *standing, each, explainer)}});
  }
}

void add_flatness(Document& page, const std::vector<std::pair<std::string, Outcome>>& runs, Explainer& explainer) {
  Plot plot{
      "Flatness around the attacked images", {"distance along a random direction (L2)"}, {"change in similarity"}};
  for (const auto& [name, run] : runs) {
    const std::vector<Point> curve = explainer.flatness(run);
    if (!curve.empty()) plot.series.emplace_back(run.standings[0].model + run.on_data + ": " + name, curve);
  }
  if (plot.series.empty()) return;
  ReportTable table{.title = "Change in similarity, by distance", .header = {"attack"}};
  for (const Point& point : plot.series[0].second) table.header.push_back(fmt::format("{}", point.x));
  for (const auto& [name, curve] : plot.series) {
    table.rows.push_back({name});
    for (const Point& point : curve) table.rows.back().push_back(fmt::format("{:.4f}", point.y));
  }
  page["flatness"] = {{"charts", {describe_chart(draw(plot), plot.title)}}, {"tables", {describe_table(table)}}};
}

}  // namespace

std::string render_page(const std::vector<Outcome>& outcomes, const Options& options) {
  Document summary = summarize_outcomes(outcomes);
  summary["charts"] = {describe_chart(summary.at("chart"), "summary")};
  Document page{{"style", page_style},
                {"version", MISRANK_VERSION},
                {"summary", summary},
                {"notes", Document::array()},
                {"provenance", describe_provenance(outcomes)}};
  for (const ReportTable& table : paper_tables(outcomes)) page["tables"].push_back(describe_table(table));
  for (const Group& subject : group_by(outcomes, &Standing::subject)) {
    Document charts = Document::array();
    for (const Plot& plot : charts_of(subject)) charts.push_back(describe_chart(draw(plot), plot.title));
    page["subjects"].push_back({{"title", subject.first}, {"charts", charts}});
  }

  const auto runs = pictured_runs(outcomes);
  std::optional<Explainer> explainer;
  if (options.gradcam || options.flatness) explainer.emplace(options, outcomes);
  add_examples(page, runs, explainer && options.gradcam ? &*explainer : nullptr);
  if (explainer) {
    if (options.flatness) add_flatness(page, runs, *explainer);
    for (const std::string& note : explainer->notes()) page["notes"].push_back(note);
  }
  for (const std::string note : page["notes"]) notice(note);
  return fill(page_template, page, {{"charts_partial", page_charts}, {"tables_partial", page_tables}});
}

}  // namespace misrank
