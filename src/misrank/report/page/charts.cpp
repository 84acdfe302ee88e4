#include "misrank/report/page/charts.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "misrank/base/settings.h"
#include "misrank/metrics/scores.h"
#include "misrank/report/naming.h"

namespace misrank {
namespace {

using Members = std::vector<Member>;
using Points = std::vector<Point>;
using enum Axis::Scale;

/// Adds a run's curve, after its clean one if that is new.
void add_curves(Plot& plot, const Outcome& outcome, const Points& clean, const Points& attacked,
                const std::string& defence = {}) {
  const auto is_same = [&](const auto& series) {
    return series.first.starts_with("clean") && std::ranges::equal(series.second, clean, {}, &Point::y, &Point::y);
  };
  if (std::ranges::none_of(plot.series, is_same))
    plot.series.emplace_back(!defence.empty()      ? "clean, behind " + defence
                             : plot.series.empty() ? "clean"
                                                   : "clean, for " + outcome.name(),
                             clean);
  plot.series.emplace_back(outcome.name(), attacked);
}

Points recall_curve(const std::vector<Ranking>& rankings, int64_t gallery) {
  std::vector<int64_t> ranks;
  for (const Ranking& ranking : rankings) {
    if (ranking.rank > 0) ranks.push_back(ranking.rank);
  }
  std::ranges::sort(ranks);
  Points points;
  for (int64_t depth = 1;; depth = std::min(depth + 1 + depth / 10, gallery)) {
    const auto right = std::ranges::upper_bound(ranks, depth) - ranks.begin();
    points.push_back({double(depth), 100.0 * double(right) / double(ranks.size())});
    if (depth >= gallery) return points;
  }
}

Plot recall_against_depth(const Members& members) {
  Plot plot{"Recall@K against K", {"K", log}, {"queries right in the top K (%)", percent}, Plot::Style::lines};
  for (const auto& [outcome, standing] : members) {
    const int64_t gallery = standing->entry.at("gallery");
    add_curves(plot, *outcome, recall_curve(standing->clean, gallery), recall_curve(standing->attacked, gallery),
               outcome->is_audit() ? standing->entry.value("defence", "") : "");
  }
  return plot;
}

Plot precision_against_recall(const Members& members) {
  Plot plot{"Precision against recall", {"right answers found (%)", percent}, {"mean precision (%)", percent}};
  for (const auto& [outcome, standing] : members) {
    if (!standing->entry.contains("precision_by_recall")) continue;
    const auto curve = [&entry = standing->entry](const char* condition) {
      Points points;
      for (const double precision : entry.at("precision_by_recall").at(condition)) {
        points.push_back({100.0 * double(points.size() + 1) / recall_steps, precision});
      }
      return points;
    };
    add_curves(plot, *outcome, curve("clean"), curve("attacked"));
  }
  return plot;
}

Plot rank_moves(const Members& members) {
  Plot plot{"Where the best right answer moved", {"rank before", log}, {"rank after", log}, Plot::Style::cloud};
  for (const auto& [outcome, standing] : members) {
    Points& points = entry_for(plot.series, outcome->name());
    for (size_t query = 0; query < standing->clean.size(); ++query) {
      if (standing->clean[query].rank > 0)
        points.push_back({double(standing->clean[query].rank), double(standing->attacked[query].rank)});
    }
  }
  return plot;
}

Plot success_against(const char* what, double Outcome::* cost, const Members& members) {
  Plot plot{fmt::format("Success against {}", what),
            {fmt::format("{} an image", what)},
            {"right queries lost (%)", percent},
            Plot::Style::marks};
  for (const auto& [outcome, standing] : members) {
    const Document& rate = standing->entry.at("success").at(leading_score(standing->entry).key);
    if (rate.at("rate").is_null() || !outcome->has_cost()) continue;
    entry_for(plot.series, outcome->name())
        .push_back({outcome->*cost, rate.at("rate"), std::pair<double, double>(rate.at("low"), rate.at("high"))});
  }
  return plot;
}

}  // namespace

Point attacked_score(const Standing& standing, const std::string& score, double x) {
  Point point{x, standing.entry.at("attacked").at(score)};
  if (const Document interval = standing.entry.value("interval", Document::object()); interval.contains(score)) {
    point.interval.emplace(interval[score].at("low"), interval[score].at("high"));
  } else if (score == columns_of(standing.entry).front().key) {
    const Rate rate = estimate_metric(*find_metric(score), standing.attacked, standing.items);
    point.interval = {rate.low, rate.high};
  }
  return point;
}

std::optional<Plot> score_against(const std::string& facet, const Metric& score, const Members& members,
                                  bool by_subject) {
  const bool budget = facet == "eps";
  const auto value_of = [&](const Outcome& outcome) -> std::optional<std::string> {
    const auto found = std::ranges::find(outcome.varied, facet, &Outcome::Facets::value_type::first);
    if (found == outcome.varied.end()) return std::nullopt;
    return budget ? found->second.substr(0, found->second.find('/')) : found->second;
  };
  std::vector<std::pair<std::string, Member>> swept;
  for (const Member& member : members) {
    if (!member.second->entry.at("attacked").contains(score.key)) continue;
    if (const auto value = value_of(*member.first)) swept.emplace_back(*value, member);
  }
  std::set<std::string> lines;
  for (const auto& [value, member] : swept) lines.insert(member.second->subject() + member.first->name(facet));
  if (lines.size() == swept.size()) return std::nullopt;  // each would be one point
  const bool numeric = std::ranges::all_of(swept, [](const auto& one) { return parse_number(one.first).has_value(); });
  Plot plot{fmt::format("{} against {}", score.heading, budget ? "the budget" : facet),
            {budget ? "eps, in grey levels of 255" : facet},
            {fmt::format("{} under attack (%)", score.heading), percent}};
  for (const auto& [value, member] : swept) {
    const auto& [outcome, standing] = member;
    std::vector<std::string>& categories = plot.x.categories;
    if (!numeric && !std::ranges::contains(categories, value)) categories.push_back(value);
    const double x =
        numeric ? parse_number(value).value_or(0) : double(std::ranges::find(categories, value) - categories.begin());
    const std::string name = outcome->name(facet);
    Points& points =
        entry_for(plot.series, by_subject ? standing->subject() + name.substr(outcome->attack().size()) : name);
    if (budget && points.empty() && x > 0) {  // what is left with no change to any pixel
      points.push_back(
          {0, standing->entry.at(standing->entry.contains("captions_only") ? "captions_only" : "unperturbed")
                  .at(score.key)});
    }
    points.push_back(attacked_score(*standing, score.key, x));
    std::ranges::sort(points, {}, &Point::x);
  }
  return plot;
}

std::vector<Plot> charts_of(const Group& subject) {
  const Members& members = subject.second;
  Members ranked = members;  // a quick audit stops at the first wrong answer, so its ranks say no more
  std::erase_if(ranked, [](const Member& member) { return member.first->is_quick_audit(); });
  std::vector<Plot> plots{recall_against_depth(ranked), precision_against_recall(ranked), rank_moves(ranked)};
  std::vector<Metric> scores = columns_of(members.front().second->entry);
  std::erase_if(scores, [](const Metric& score) {
    return std::string_view(score.key) == "recall@5" || std::string_view(score.key).starts_with("precision");
  });
  Outcome::Facets facets;
  for (const auto& [outcome, standing] : members) {
    for (const auto& [facet, value] : outcome->varied) {
      if (facet != "in" && facet != "from") entry_for(facets, facet) = value;
    }
  }
  for (const auto& [facet, value] : facets) {
    for (const Metric& score : scores) {
      if (const std::optional<Plot> plot = score_against(facet, score, members)) plots.push_back(*plot);
    }
  }
  if (members.size() > 1) {
    plots.push_back(success_against("passes", &Outcome::passes, members));
    plots.push_back(success_against("seconds", &Outcome::seconds, members));
  }
  std::erase_if(plots, [](const Plot& plot) { return plot.series.empty(); });
  for (Plot& plot : plots) plot.title += ": " + subject.first;  // a saved chart stands alone
  return plots;
}

}  // namespace misrank
