#include "misrank/metrics/intervals.h"

#include <algorithm>
#include <cmath>

namespace misrank {

void ClusteredSample::add(int64_t cluster, double value) {
  Cluster& totals = clusters_[cluster];
  totals.sum += value;
  totals.count += 1;
}

Rate ClusteredSample::estimate_mean() const {
  if (clusters_.empty()) return {};
  Cluster all;
  double squared_counts = 0;
  for (const auto& [id, cluster] : clusters_) {
    all.sum += cluster.sum;
    all.count += cluster.count;
    squared_counts += cluster.count * cluster.count;
  }
  const double mean = std::clamp(all.sum / all.count, 0.0, 1.0);
  double squared_residuals = 0;
  for (const auto& [id, cluster] : clusters_) squared_residuals += std::pow(cluster.sum - mean * cluster.count, 2);

  // The observed variance, as a fraction of the largest that is possible: that of clusters which are all 0 or all 1.
  // Near a mean of 0 or 1 the sample says nothing of this fraction, so a prior of one such cluster takes it
  // continuously to 1.
  const double prior = squared_counts / static_cast<double>(clusters_.size());
  const double dispersion = (squared_residuals + prior) / (mean * (1 - mean) * squared_counts + prior);
  const double size = all.count * all.count / squared_counts / dispersion;

  constexpr double z = 1.959964;  // for 95%
  const double centre = (mean + z * z / (2 * size)) / (1 + z * z / size);
  const double radius = z * std::sqrt(mean * (1 - mean) / size + z * z / (4 * size * size)) / (1 + z * z / size);
  return {.rate = 100 * mean,
          .of = static_cast<int64_t>(all.count),
          .low = 100 * std::clamp(centre - radius, 0.0, mean),
          .high = 100 * std::clamp(centre + radius, mean, 1.0)};
}

Rate PairedSample::estimate_difference() const {
  const Rate mean = sample_.estimate_mean();
  return {.rate = 2 * mean.rate - 100, .of = mean.of, .low = 2 * mean.low - 100, .high = 2 * mean.high - 100};
}

}  // namespace misrank
