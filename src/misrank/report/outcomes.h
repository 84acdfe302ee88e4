#pragma once

// What a report is about, read from finished folders. It needs neither their data nor their models.

#include <map>

#include "misrank/io/json.h"
#include "misrank/metrics/ranks.h"

namespace misrank {

/// One model on one task, with its queries.
struct Standing {
  Document entry;                   // of the results' "scores"
  std::vector<int64_t> rows = {};   // as in ranks.csv
  std::vector<int64_t> items = {};  // that they belong to
  std::vector<Ranking> clean = {};  // these two have only ranks and similarities
  std::vector<Ranking> attacked = {};
  std::string model = {};  // these two are for the reader. The task has its data's name, if there are several
  std::string task = {};

  std::string subject() const { return model + ", " + task; }
};

/// A run, or an audit at one budget behind one defence.
struct Outcome {
  fs::path folder;
  Document record;  // run.json or audit.json
  Document results;
  std::vector<Standing> standings = {};
  std::vector<fs::path> runs = {};  // whose images show it: itself, or an audit's best run for each model
  double passes = 0;                // these two are for each image
  double seconds = 0;

  using Facets = std::vector<std::pair<std::string, std::string>>;
  Facets facets = {};        // every setting that may tell it from others, with the attack first
  Facets varied = {};        // those that do
  std::string on_data = {};  // such as " on cub", if there are several

  bool has_cost() const { return attack() != "import"; }
  bool is_audit() const { return results.contains("suite"); }
  bool is_quick_audit() const { return is_audit() && results.at("suite").value("quick", false); }
  const std::string& attack() const { return facets.front().second; }
  /// Such as "odfa, eps 4/255".
  std::string name(std::string_view without = {}) const;
};

/// Each folder is a run, a sweep or an audit. Unfinished and changed ones are refused.
std::vector<Outcome> read_outcomes(const std::vector<std::string>& folders);
/// One run.
Outcome read_outcome(const fs::path& folder);

/// The standings that share a key, such as their subject, in the order in which the keys first come.
using Member = std::pair<const Outcome*, const Standing*>;
using Group = std::pair<std::string, std::vector<Member>>;
std::vector<Group> group_by(const std::vector<Outcome>& outcomes,
                            const std::function<std::string(const Standing&)>& key);

}  // namespace misrank
