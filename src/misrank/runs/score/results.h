#pragma once

// The parts of the results document.

#include "misrank/metrics/metric.h"
#include "misrank/runs/score/ranker.h"

namespace misrank {

/// Those that results on this data have.
std::vector<Metric> get_metrics(const Dataset& dataset);

/// One condition of an entry.
Document describe_scores(const std::vector<Ranking>& rankings, const Dataset& dataset, std::optional<float> threshold);
/// Adds "drop", "success", "interval" and "precision_by_recall" to an entry that has its conditions.
void add_success_rates(Document& entry, const Task& task, const Ranked& ranked, const Dataset& dataset);

/// Records what --skip-bad left out, if anything, with a finding.
void add_skipped(Document& results, const std::vector<std::string>& problems);

/// A run's results' "seconds".
Document describe_seconds(const SavedRun& run, double loading, double scoring);

/// The results document for a run, less the seconds. Refuses a run whose files are damaged or over budget.
Document start_results(const SavedRun& run);

}  // namespace misrank
