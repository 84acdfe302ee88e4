#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "misrank/metrics/intervals.h"
#include "misrank/metrics/metric.h"

namespace misrank {

// These three are over the queries that have a relevant item, of which there must be one.

/// A percentage.
double average_metric(const Metric& metric, const std::vector<Ranking>& rankings, std::optional<float> threshold = {});
double compute_median_rank(const std::vector<Ranking>& rankings);
std::array<double, recall_steps> average_precision_by_recall(const std::vector<Ranking>& rankings);

/// Over the queries that have a relevant item. Queries in one of the `clusters` share an image, so they tend to be lost
/// together, and the interval widens to match.
Rate estimate_metric(const Metric& metric, const std::vector<Ranking>& rankings, const std::vector<int64_t>& clusters,
                     std::optional<float> threshold = {});

/// The share of the queries that score 1 both clean and unperturbed, and 0 when attacked.
Rate success_rate(const Metric& metric, const std::vector<Ranking>& clean, const std::vector<Ranking>& unperturbed,
                  const std::vector<Ranking>& attacked, const std::vector<int64_t>& clusters,
                  std::optional<float> threshold = {});

}  // namespace misrank
