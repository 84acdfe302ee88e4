#pragma once

// The attacks of the suite at one budget, in order. docs/audit.md has the table.

#include "misrank/attacks/attack.h"
#include "misrank/metrics/metric.h"
#include "misrank/runs/audit/subject.h"

namespace misrank {

/// Raise this with any change to the suite's attacks or to their settings.
constexpr int suite_version = 2;

/// One attack, on the queries of one task that it could still lower.
struct AuditStage {
  std::string attack;
  const Metric* metric = nullptr;  // which selects the queries, and is the objective of `margin` and `square`
  size_t task = 0;
  int64_t caption = 0;  // which of an image's captions is the query, where they are
  /// A first descent at the crafting precision, with no targeted runs. Other stages run at the scoring precision.
  bool is_screening = false;
  std::optional<int64_t> steps = {};
  double min_excess_precision = 0;  // over its floor, for a query to be attacked for its average precision
  double typical_passes = 0;        // for the estimate of the time left
  bool attacks_reranked_order = true;

  bool has_objective() const { return attack == "margin" || attack == "square"; }
  /// Whether the images are crafted for another model than the one that is scored.
  bool is_transfer() const { return attack == "sink"; }
  /// As the start of its runs' directories.
  std::string get_name(const std::vector<Task>& tasks) const;
  Plan make_plan(const Subject& subject, const Dataset& dataset, const Task& task, int64_t levels) const;
  /// The task's queries, given their worst rankings so far.
  std::vector<int64_t> select_queries(const Subject& subject, const Task& task, const Standings& worst) const;
};

/// The metrics that an audit attacks and reports.
std::vector<Metric> get_audited_metrics(const Dataset& dataset, bool quick);

/// `sink` is among them only if `has_transfer`.
std::vector<AuditStage> plan_stages(const ModelSource& model, const Dataset& dataset, const std::vector<Task>& tasks,
                                    bool quick, bool has_transfer);

}  // namespace misrank
