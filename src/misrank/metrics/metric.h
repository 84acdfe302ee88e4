#pragma once

// The metrics that results report, that a gate can hold and that an attack can aim at.

#include <optional>
#include <string_view>

#include "misrank/metrics/ranks.h"

namespace misrank {

/// The mean over the queries of a value from 0 to 1.
struct Metric {
  enum class Kind : uint8_t { recall, precision, average_precision, plain_average_precision, detection };

  const char* key;      // in results
  const char* heading;  // in tables
  Kind kind;
  int64_t k = 0;  // of recall and precision

  /// `threshold` is the similarity that a detected copy exceeds.
  double evaluate(const Ranking& ranking, std::optional<float> threshold = {}) const;
};

/// In the order of a table's columns.
constexpr std::array all_metrics{Metric{"accuracy", "accuracy", Metric::Kind::recall, 1},
                                 Metric{"accuracy@5", "top 5", Metric::Kind::recall, 5},
                                 Metric{"recall@1", "R@1", Metric::Kind::recall, 1},
                                 Metric{"recall@5", "R@5", Metric::Kind::recall, 5},
                                 Metric{"recall@10", "R@10", Metric::Kind::recall, 10},
                                 Metric{"map", "mAP", Metric::Kind::average_precision},
                                 Metric{"map_plain", "plain mAP", Metric::Kind::plain_average_precision},
                                 Metric{"precision@1", "P@1", Metric::Kind::precision, 1},
                                 Metric{"precision@5", "P@5", Metric::Kind::precision, 5},
                                 Metric{"precision@10", "P@10", Metric::Kind::precision, 10},
                                 Metric{"detected", "detected", Metric::Kind::detection}};

/// By its key or its heading, in any case. Null if there is none.
const Metric* find_metric(std::string_view name);

}  // namespace misrank
