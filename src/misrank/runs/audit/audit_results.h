#pragma once

// What an audit says of its subjects. docs/audit.md describes each form.

#include "misrank/runs/audit/comparison.h"

namespace misrank {

struct AuditResults {
  const Dataset& dataset;
  const std::vector<Task>& tasks;
  const std::vector<Subject>& subjects;
  const std::vector<int64_t>& levels;
  const std::vector<Metric>& metrics;

  /// query_scores.json. Like the results, it has an entry for each task of each subject in turn.
  Document describe_queries() const;
  /// The results document for one budget, less the suite's description and the gate.
  Document describe_budget(int64_t budget, const Document& query_scores, const std::optional<Baseline>& baseline) const;
  /// queries.csv.
  std::string list_queries() const;

 private:
  Document describe_entry(const Subject& subject, size_t task, int64_t budget) const;
};

}  // namespace misrank
