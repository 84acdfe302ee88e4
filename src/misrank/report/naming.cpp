#include "misrank/report/naming.h"

#include <fmt/ranges.h>

#include <set>

#include "misrank/report/columns.h"
#include "misrank/runs/folder/record.h"

namespace misrank {
namespace {

/// Names that stand for several things get a number each.
class Distinct {
 public:
  std::string operator()(const std::string& name, const std::string& hash) {
    std::vector<std::string>& hashes = hashes_[name];
    if (!std::ranges::contains(hashes, hash)) hashes.push_back(hash);
    const int64_t place = std::ranges::find(hashes, hash) - hashes.begin();
    return place == 0 ? name : fmt::format("{} ({})", name, place + 1);
  }

 private:
  std::map<std::string, std::vector<std::string>> hashes_;
};

std::string data_name(const Outcome& outcome) {
  const Document& path = outcome.record.at("data").at("path");
  return path.is_null() ? "a Python sequence" : fs::path(path.get<std::string>()).filename().string();
}

/// Outcomes on one data set must differ in name. Each facet in turn splits those that do not yet.
void choose_varied(const std::vector<Outcome*>& alike, size_t facet, const std::set<std::string>& always) {
  if (facet == alike.front()->facets.size()) return;
  const std::string key = alike.front()->facets[facet].first;
  std::vector<std::pair<std::string, std::vector<Outcome*>>> parts;
  for (Outcome* outcome : alike) entry_for(parts, entry_for(outcome->facets, key)).push_back(outcome);
  for (const auto& [value, part] : parts) {
    for (Outcome* outcome : part) {
      if (facet > 0 && !value.empty() && (parts.size() > 1 || always.contains(key)))
        outcome->varied.emplace_back(key, value);
    }
    choose_varied(part, facet + 1, always);
  }
}

/// What a comparison would mislead without: budgets and surrogates that differ, and any defence.
std::set<std::string> always_named(const std::vector<Outcome*>& outcomes) {
  std::set<std::string> keys;
  for (const char* key : {"from", "eps", "max-words", "defence", "target-defence"}) {
    const std::string usual = std::string_view(key).ends_with("defence") ? "none" : entry_for(outcomes[0]->facets, key);
    if (std::ranges::any_of(outcomes, [&](Outcome* one) { return entry_for(one->facets, key) != usual; }))
      keys.insert(key);
  }
  return keys;
}

}  // namespace

std::string plain_value(const Document& value) {
  if (value.is_number_float()) return fmt::format("{:.6g}", value.get<double>());
  return value.is_null() ? "none" : value.is_string() ? value.get<std::string>() : value.dump();
}

Outcome::Facets facets_of(const Document& settings, const Outcome& outcome) {
  std::vector<std::string> surrogates;
  for (const Document& model : outcome.record.value("surrogates", Document::array()))
    surrogates.push_back(model.at("name"));
  Outcome::Facets facets{{"attack", settings.at("attack")},
                         {"from", fmt::format("{}", fmt::join(surrogates, " + "))},
                         {"eps", settings.at("eps").dump() + "/255"}};
  const auto add = [&](std::initializer_list<const char*> keys) {
    for (const char* key : keys) facets.emplace_back(key, plain_value(settings.value(key, Document())));
  };
  add({"max-words", "defence", "target-defence", "canvas", "gallery"});
  const Document own = settings.value("set", Document::object());
  for (const auto& [key, value] : own.items()) facets.emplace_back(key, plain_value(value));
  add({"passes", "steps", "alpha", "seed", "sample", "limit", "precision"});
  facets.emplace_back("in", outcome.folder.string());
  return facets;
}

std::string task_name(const Document& entry) {
  return spaced(entry.at("task")) + (entry.contains("protocol") ? " (" + entry.value("protocol", "") + ")" : "");
}

void give_names(std::vector<Outcome>& outcomes) {
  std::map<std::string, std::vector<Outcome*>> by_data;
  for (Outcome& outcome : outcomes) by_data[outcome.record.at("data").at("hash")].push_back(&outcome);
  for (const auto& [hash, alike] : by_data) choose_varied(alike, 0, always_named(alike));

  Distinct models;
  Distinct data;
  for (Outcome& outcome : outcomes) {
    outcome.on_data = by_data.size() > 1 ? " on " + data(data_name(outcome), outcome.record.at("data").at("hash")) : "";
    for (Standing& standing : outcome.standings) {
      const Document& entry = standing.entry;
      // Runs have no short names, and a model must have one name throughout a page.
      const bool is_short = entry.contains("short_name") && std::ranges::all_of(outcomes, &Outcome::is_audit);
      standing.model = models(entry.at(is_short ? "short_name" : "model"),
                              recorded_model(outcome.record, entry.at("model")).at("hash"));
      standing.task = task_name(entry) + outcome.on_data;
    }
  }
}

}  // namespace misrank
