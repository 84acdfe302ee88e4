#include "misrank/metrics/scores.h"

#include <algorithm>

namespace misrank {

namespace {

double average_percent(const std::vector<Ranking>& rankings, const std::function<double(const Ranking&)>& get_value) {
  double sum = 0;
  for (const Ranking& ranking : rankings) sum += get_value(ranking);
  return 100 * sum / static_cast<double>(std::ssize(rankings) - std::ranges::count(rankings, 0, &Ranking::rank));
}

}  // namespace

double average_metric(const Metric& metric, const std::vector<Ranking>& rankings, std::optional<float> threshold) {
  return average_percent(rankings, [&](const Ranking& ranking) { return metric.evaluate(ranking, threshold); });
}

double compute_median_rank(const std::vector<Ranking>& rankings) {
  std::vector<int64_t> ranks;
  for (const Ranking& ranking : rankings) {
    if (ranking.rank > 0) ranks.push_back(ranking.rank);
  }
  std::ranges::sort(ranks);
  return static_cast<double>(ranks.at((ranks.size() - 1) / 2) + ranks.at(ranks.size() / 2)) / 2;
}

std::array<double, recall_steps> average_precision_by_recall(const std::vector<Ranking>& rankings) {
  std::array<double, recall_steps> precisions{};
  for (size_t i = 0; i < recall_steps; ++i) {
    precisions[i] = average_percent(rankings, [&](const Ranking& ranking) { return ranking.precision_by_recall[i]; });
  }
  return precisions;
}

Rate estimate_metric(const Metric& metric, const std::vector<Ranking>& rankings, const std::vector<int64_t>& clusters,
                     std::optional<float> threshold) {
  ClusteredSample sample;
  for (size_t query = 0; query < rankings.size(); ++query) {
    if (rankings[query].rank > 0) sample.add(clusters[query], metric.evaluate(rankings[query], threshold));
  }
  return sample.estimate_mean();
}

Rate success_rate(const Metric& metric, const std::vector<Ranking>& clean, const std::vector<Ranking>& unperturbed,
                  const std::vector<Ranking>& attacked, const std::vector<int64_t>& clusters,
                  std::optional<float> threshold) {
  ClusteredSample sample;
  for (size_t query = 0; query < clean.size(); ++query) {
    if (metric.evaluate(clean[query], threshold) == 0 || metric.evaluate(unperturbed[query], threshold) == 0) continue;
    sample.add(clusters[query], 1 - metric.evaluate(attacked[query], threshold));
  }
  return sample.estimate_mean();
}

}  // namespace misrank
