#include "misrank/metrics/metric.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <utility>

namespace misrank {

double Metric::evaluate(const Ranking& ranking, std::optional<float> threshold) const {
  switch (kind) {
    case Kind::recall:
      return ranking.is_within(k) ? 1 : 0;
    case Kind::precision:
      return ranking.precision[std::ranges::find(recall_depths, k) - recall_depths.begin()];
    case Kind::average_precision:
      return ranking.average_precision;
    case Kind::plain_average_precision:
      return ranking.plain_average_precision;
    case Kind::detection:
      return ranking.similarity > threshold.value_or(INFINITY) ? 1 : 0;
  }
  std::unreachable();
}

const Metric* find_metric(std::string_view name) {
  const auto to_lower = [](unsigned char letter) { return std::tolower(letter); };
  const auto matches = [&](std::string_view other) { return std::ranges::equal(name, other, {}, to_lower, to_lower); };
  const auto* found = std::ranges::find_if(
      all_metrics, [&](const Metric& metric) { return matches(metric.key) || matches(metric.heading); });
  return found == all_metrics.end() ? nullptr : found;
}

}  // namespace misrank
