#include "misrank/report/outcomes.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "misrank/base/error.h"
#include "misrank/io/table.h"
#include "misrank/report/columns.h"
#include "misrank/report/naming.h"
#include "misrank/runs/audit/audit_folder.h"
#include "misrank/runs/folder/saved_run.h"

namespace misrank {
namespace {

/// One of a folder's files, as it was written.
fs::path intact(const fs::path& folder, const Document& record, const char* name) {
  const Document files = record.value("files", Document::object());
  if (!files.contains(name))
    throw InputError("{}: has not finished. Run its command again to continue it.", folder.string());
  if (const auto problem = file_problem(folder / name, files.at(name))) {
    throw InputError("{} Run its command again to restore it.", *problem);
  }
  return folder / name;
}

/// The rows of one of our own tables, which follow the order of the results' entries.
class Rows {
 public:
  explicit Rows(const fs::path& path) : lines_(read_lines(path)) {}

  std::vector<std::string> next() {
    TableRow row = read_row(std::span(lines_).subspan(place_), ',');
    place_ += row.lines;
    return std::move(row.cells);
  }

 private:
  std::vector<std::string> lines_;
  size_t place_ = 1;
};

Standing read_standing(const Document& entry, Rows& rows) {
  Standing standing{entry};
  const int64_t queries = entry.at("queries").get<int64_t>() + entry.at("queries_without_answer").get<int64_t>();
  for (const std::string_view condition : condition_names) {
    for (int64_t query = 0; entry.contains(condition) && query < queries; ++query) {
      const std::vector<std::string> cells = rows.next();
      if (condition != "clean" && condition != "attacked") continue;
      Ranking& ranking = (condition == "clean" ? standing.clean : standing.attacked).emplace_back();
      if (!cells.at(5).empty()) ranking = {.rank = std::stol(cells[5]), .similarity = std::stof(cells.at(6))};
      if (condition != "clean") continue;
      standing.rows.push_back(std::stol(cells[3]));
      standing.items.push_back(std::stol(cells[4]));
    }
  }
  return standing;
}

void add_cost(Outcome& outcome, const Document& cost, size_t images, size_t surrogates) {
  outcome.passes +=
      passes_per_image(cost, static_cast<double>(images), static_cast<double>(std::max<size_t>(surrogates, 1)));
  outcome.seconds += cost.at("seconds").at("attack").get<double>() / static_cast<double>(images);
}

/// Its cost is the mean over its models, and each is shown by the attack that did most to it.
void add_audited_runs(Outcome& outcome) {
  std::set<std::string> seen;
  for (const Standing& standing : outcome.standings) {
    if (!seen.insert(standing.entry.at("model")).second) continue;
    const char* key = columns_of(standing.entry).front().key;
    const size_t image_count = standing.items.size() + standing.entry.at("queries_without_answer").get<size_t>();
    const Document& lost = standing.entry.at("lost");
    const auto lost_here = std::ranges::count(lost, outcome.results.at("budget").at("eps"),
                                              [](const Document& query) { return query.at("eps"); });
    double left =
        standing.entry.at("attacked").at(key).get<double>() + 100.0 * double(lost_here) / double(standing.items.size());
    std::map<double, fs::path> by_gain;
    for (const Document& trial : standing.entry.at("attacks")) {
      const fs::path run = outcome.folder / trial.at("run").get<std::string>();
      const double before = std::exchange(left, trial.at(key));
      if (trial.value("attack", "").contains(" from ") || !fs::exists(run)) continue;  // that is another model's run
      add_cost(outcome, read_document(run / "results.json").at("cost"),
               image_count * outcome.record.at("models").size(), 1);
      by_gain.try_emplace(trial.at("attack") == "random" ? -1 : std::round(1e6 * (before - left)), run);
    }
    if (!by_gain.empty()) outcome.runs.push_back(by_gain.rbegin()->second);
  }
}

void read_audit(const fs::path& folder, std::vector<Outcome>& outcomes) {
  const Document record = read_audit_record(folder);
  Document budgets = read_document(intact(folder, record, "results.json"));
  const std::string warning = describe_outdated_suite(record);
  if (!warning.empty()) {
    for (Document& results : budgets) results["findings"].push_back({{"kind", "outdated_suite"}, {"message", warning}});
  }
  Rows rows(intact(folder, record, "queries.csv"));
  std::map<std::pair<std::string, size_t>, Outcome> found;  // by defence and budget
  for (size_t number = 0; number < budgets[0].at("scores").size(); ++number) {
    std::vector<Standing> standings;
    for (const Document& results : budgets) standings.push_back({results.at("scores").at(number)});
    for (int64_t query = 0; query < standings[0].entry.at("queries"); ++query) {
      const std::vector<std::string> cells = rows.next();
      for (size_t budget = 0; budget < standings.size(); ++budget) {
        standings[budget].items.push_back(std::stol(cells.at(3)));
        standings[budget].clean.push_back({.rank = std::stol(cells.at(7))});
        standings[budget].attacked.push_back({.rank = std::stol(cells.at(8 + budget))});
      }
    }
    for (size_t budget = 0; budget < standings.size(); ++budget) {
      const auto key = std::pair(standings[budget].entry.value("defence", ""), budget);
      found.try_emplace(key, Outcome{folder, record, budgets[budget]})
          .first->second.standings.push_back(std::move(standings[budget]));
    }
  }
  for (auto& [key, outcome] : found) {
    add_audited_runs(outcome);
    Document settings = record.at("settings");
    settings.update({{"attack", outcome.is_quick_audit() ? "quick audit"
                                : warning.empty()        ? "audit"
                                                         : "suite 1 audit"},
                     {"eps", outcome.results.at("budget").at("eps")},
                     {"canvas", "native"},
                     {"gallery", "clean"}});
    settings["defence"] = key.first.empty() ? Document() : Document(key.first);
    outcome.facets = facets_of(settings, outcome);
    outcomes.push_back(std::move(outcome));
  }
}

/// The folder itself, or else those just below it, with eps=2 before eps=16.
std::vector<fs::path> folders_in(const fs::path& folder) {
  const auto has_record = [](const fs::path& path) {
    return fs::exists(path / "run.json") || fs::exists(path / audit_record_file);
  };
  if (!fs::is_directory(folder))
    throw InputError("{}: is not a folder. Name the --out of attack, import or audit.", folder.string());
  if (has_record(folder)) return {folder};
  std::vector<fs::path> below;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.is_directory() && has_record(entry)) below.push_back(entry);
  }
  if (below.empty())
    throw InputError("{}: holds no run or audit. Name the --out of attack, import or audit.", folder.string());
  std::ranges::sort(
      below, [](const fs::path& one, const fs::path& other) { return strverscmp(one.c_str(), other.c_str()) < 0; });
  return below;
}

}  // namespace

std::string Outcome::name(std::string_view without) const {
  std::string text = attack();
  for (const auto& [facet, value] : varied) {
    if (facet != without) text += fmt::format(", {} {}", facet, value);
  }
  return text;
}

Outcome read_outcome(const fs::path& folder) {
  const Document record = read_run_record(folder);
  Outcome outcome{folder, record, read_document(intact(folder, record, "results.json"))};
  Rows rows(intact(folder, record, "ranks.csv"));
  for (const Document& entry : outcome.results.at("scores")) outcome.standings.push_back(read_standing(entry, rows));
  if (outcome.standings.empty())
    throw InputError("{}: no model has scored it. Run its command again with a --target.", folder.string());
  const std::vector<int64_t>& items = outcome.standings.front().items;
  add_cost(outcome, outcome.results.at("cost"), std::set(items.begin(), items.end()).size(),
           record.at("surrogates").size());
  outcome.runs = {folder};
  outcome.facets = facets_of(record.at("settings"), outcome);
  intact(folder, record, "annotations.json");
  if (record.at("files").contains(examples_file)) intact(folder, record, examples_file);
  return outcome;
}

std::vector<Outcome> read_outcomes(const std::vector<std::string>& folders) {
  std::vector<Outcome> outcomes;
  std::set<fs::path> seen;
  for (const std::string& given : folders) {
    for (const fs::path& folder : folders_in(given)) {
      if (!seen.insert(fs::canonical(folder)).second) continue;
      if (fs::exists(folder / audit_record_file)) {
        read_audit(folder, outcomes);
      } else {
        outcomes.push_back(read_outcome(folder));
      }
    }
  }
  give_names(outcomes);
  return outcomes;
}

std::vector<Group> group_by(const std::vector<Outcome>& outcomes,
                            const std::function<std::string(const Standing&)>& key) {
  std::vector<Group> groups;
  for (const Outcome& outcome : outcomes) {
    for (const Standing& standing : outcome.standings)
      entry_for(groups, key(standing)).emplace_back(&outcome, &standing);
  }
  return groups;
}

}  // namespace misrank
