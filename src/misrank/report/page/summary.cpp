#include "misrank/report/page/summary.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "misrank/report/columns.h"
#include "misrank/report/naming.h"
#include "misrank/report/page/audit_header.h"
#include "misrank/report/page/charts.h"

namespace misrank {
namespace {

using Words = std::vector<std::string>;

void add_once(Words& words, const std::string& word) {
  if (!std::ranges::contains(words, word)) words.push_back(word);
}

std::string in_words(Words words, const char* last) {
  constexpr size_t most = 4;
  if (words.size() > most + 1) {
    words[most] = fmt::format("{} others", words.size() - most);
    words.resize(most + 1);
  }
  if (words.size() < 2) return words.empty() ? "" : words[0];
  return fmt::format("{} {} {}", fmt::join(words.begin(), words.end() - 1, ", "), last, words.back());
}

Fall fall_of(const Standing& standing, std::string label) {
  const Metric score = leading_score(standing.entry);
  const Point after = attacked_score(standing, score.key, 0);
  const auto [low, high] = after.interval.value_or(std::pair(after.y, after.y));
  return {std::move(label), standing.entry.at("clean").at(score.key), after.y, low, high};
}

const Member& strongest(const Group& subject) {
  return *std::ranges::min_element(subject.second, {}, [](const Member& member) {
    const Document& attacked = member.second->entry.at("attacked");
    return std::pair(attacked.at(leading_score(member.second->entry).key).get<double>(), attacked.value("map", 0.0));
  });
}

std::string what_was_attacked(const std::vector<Outcome>& outcomes) {
  Words attacks;
  Words models;
  Words words;
  std::set<int64_t> levels;
  for (const Outcome& outcome : outcomes) {
    add_once(attacks, outcome.is_audit()             ? "The audit's suite"
                      : outcome.attack() == "import" ? "Another tool"
                                                     : outcome.attack());
    for (const Document& model : outcome.record.at(outcome.is_audit() ? "models" : "surrogates"))
      add_once(models, model.at("name"));
    const Document& budget = outcome.results.at("budget");
    if (budget.at("eps") != 0) levels.insert(budget.at("eps").get<int64_t>());
    if (budget.at("max_words") != "0") add_once(words, budget.at("max_words"));
  }
  Words eps;
  for (const int64_t level : levels) eps.push_back(fmt::format("{}/255", level));
  Words budgets;
  if (!levels.empty()) budgets.push_back("each pixel by up to " + in_words(eps, "or"));
  if (!words.empty())
    budgets.push_back(words == Words{"1"} ? "one word in each caption"
                                          : fmt::format("up to {} of each caption's words", in_words(words, "or")));
  return fmt::format("{} attacked {}, changing {}.", in_words(attacks, "and"),
                     models.empty() ? "the queries" : in_words(models, "and"),
                     budgets.empty() ? "nothing" : in_words(budgets, "and"));
}

/// On the first task.
std::string how_far_it_fell(const std::vector<Outcome>& outcomes, const std::vector<Group>& subjects) {
  const Standing& first = outcomes.front().standings.front();
  Words falls;
  for (const Group& subject : subjects) {
    const auto& [outcome, standing] = strongest(subject);
    if (standing->task != first.task) continue;
    const Fall fall = fall_of(*standing, "");
    falls.push_back(fmt::format(
        "from {:.1f}% to {:.1f}% on {}{}{}", fall.before, fall.after, standing->model,
        outcome->name() != outcomes[0].attack() || outcomes.size() > 1 ? " (" + outcome->name() + ")" : "",
        standing->entry.at("role") == "target" && outcome->has_cost() ? ", which the attack never saw" : ""));
  }
  return fmt::format("{}{} for {} went {}.", outcomes.size() > 1 ? "At worst, " : "",
                     get_long_heading(leading_score(first.entry)), first.task, in_words(falls, "and"));
}

std::string chart_of(const std::vector<Outcome>& outcomes, const std::vector<Group>& subjects) {
  constexpr size_t most_rows = 8;
  const std::vector<Group> all = group_by(outcomes, [](const Standing&) { return ""; });
  const Metric score = leading_score(outcomes.front().standings.front().entry);
  if (std::ranges::all_of(outcomes, &Outcome::is_audit)) {
    if (const std::optional<Plot> plot = score_against("eps", score, all[0].second, true)) return draw(*plot);
  }
  const bool every_run = all[0].second.size() <= most_rows;
  std::vector<Fall> falls;
  Words scores;
  for (const Group& subject : subjects) {
    for (const auto& [outcome, standing] : every_run ? subject.second : std::vector{strongest(subject)}) {
      falls.push_back(fall_of(*standing, outcomes.size() > 1 || !outcome->varied.empty()
                                             ? subject.first + ": " + outcome->name()
                                             : subject.first));
      add_once(scores, leading_score(standing->entry).heading);
    }
  }
  return draw(
      fmt::format("{}, clean and under {}", in_words(scores, "or"), every_run ? "attack" : "the strongest attack"),
      falls);
}

}  // namespace

Document summarize_outcomes(const std::vector<Outcome>& outcomes) {
  Words attacks;
  Words data;
  Words findings;
  for (const Outcome& outcome : outcomes) {
    add_once(attacks, outcome.attack());
    const std::vector<int64_t>& items = outcome.standings.front().items;
    add_once(data, fmt::format("{} images attacked, in {}.", std::set(items.begin(), items.end()).size(),
                               outcome.record.at("data").value("description", "")));
    const std::string prefix = outcome.is_audit() || outcomes.size() == 1 ? "" : outcome.name() + ": ";
    for (const Document& finding : outcome.results.at("findings"))
      add_once(findings, prefix + finding.value("message", ""));
  }
  const std::vector<Group> subjects = group_by(outcomes, &Standing::subject);
  return {{"title", in_words(attacks, "and")},
          {"sentence", std::ranges::all_of(outcomes, &Outcome::is_audit)
                           ? Document()
                           : Document(what_was_attacked(outcomes) + ' ' + how_far_it_fell(outcomes, subjects))},
          {"audits", describe_audit_headers(outcomes)},
          {"data", data},
          {"chart", chart_of(outcomes, subjects)},
          {"findings", findings}};
}

}  // namespace misrank
