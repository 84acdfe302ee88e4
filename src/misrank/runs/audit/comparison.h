#pragma once

// Paired differences between subjects, and against an earlier audit.

#include "misrank/runs/audit/stages.h"

namespace misrank {

/// One subject's entry of query_scores.json for one task: under `scores`, for "0" (no attack) and each budget, each
/// metric's value for every query that has a relevant item.
Document describe_query_scores(const Subject& subject, const std::vector<Task>& tasks, size_t task,
                               const std::vector<Metric>& metrics, const std::vector<int64_t>& levels);

/// For each metric of two such entries at one budget: the `difference` in points, its `low` and `high`, and a
/// `verdict`.
Document compare_query_scores(const Document& scores, const Document& reference, int64_t levels);

/// --baseline: an earlier audit of the same queries.
class Baseline {
 public:
  /// Refuses an audit that cannot be paired with the one that `record` describes.
  Baseline(const fs::path& directory, const Document& record, const std::vector<Task>& tasks);

  /// The query scores that a subject is compared with: those of the baseline's only model, or else of the model of the
  /// same name; behind the same defence if it has that, and otherwise undefended.
  const Document& find_reference(const Subject& subject, const Task& task) const;

 private:
  fs::path directory_;
  size_t model_count_ = 0;
  Document entries_;
};

}  // namespace misrank
