#pragma once

// A metric of one query as a function of its candidates' scores, with a smooth gradient. This is plain arithmetic on
// the CPU, because every query has its own relevant items and its own next rival.

#include <cmath>
#include <compare>
#include <span>

#include "misrank/attacks/ranking/problem.h"
#include "misrank/metrics/metric.h"

namespace misrank {

/// How badly an image does on a query. Greater is worse.
struct Severity {
  double level = -HUGE_VAL;  // the margins that have been crossed, or minus the average precision
  double margin = 0;         // the score of the next rival less that of the relevant item that it must overtake

  auto operator<=>(const Severity&) const = default;
};

/// Recall@K is attacked through the margins between the best relevant item and the first, second, ... K-th irrelevant
/// one, in turn. Precision@K and detection have margins of their own. Average precision is smoothed, unless there is
/// one relevant item: it then depends on that item's rank alone, and is attacked as recall is.
class RankingLoss {
 public:
  /// A margin is crossed at zero, as a tie counts against the query. The last one must exceed `slack` times the spread
  /// of the top scores, unless it is an exact tie.
  RankingLoss(const Metric& metric, const RankingProblem& problem, int64_t candidate_count, double slack);

  /// A margin that any scores have crossed stays crossed, so later severities are about the next one.
  Severity update(std::span<const float> scores);

  /// Whether the last scores themselves cross every margin that has been crossed.
  bool holds_level() const;
  /// Whether nothing is left to gain.
  bool is_done() const;
  bool has_margins() const { return !is_average_precision_; }
  /// The lowest average precision so far, less the lowest that is possible. It is infinite while a margin in the top
  /// ten is left, since other metrics depend on those.
  double get_excess_precision() const;
  /// The current margin under other scores.
  double compute_margin(std::span<const float> scores) const;
  /// The standard deviation of the highest of the last scores.
  double get_spread() const { return spread_; }

  /// An irrelevant candidate that has not been chosen before, if any is left.
  std::optional<int64_t> choose_target(std::span<const float> clean_scores);

  /// The gradient at the last scores, up to a positive factor, smoothed over `temperature` times their spread. With a
  /// `target`, it is that of the margin between the target and the best relevant item.
  void write_gradient(double temperature, std::optional<int64_t> target, std::span<float> gradient) const;

 private:
  int64_t get_rival_rank() const { return is_average_precision_ ? rank_ : std::min(crossed_count_ + 1, margin_count_); }
  /// The scores of the irrelevant item of that rank among the irrelevant, and of the relevant item that it must
  /// overtake.
  std::pair<float, float> find_margin_scores(std::span<const float> scores, int64_t rival_rank) const;
  void write_precision_gradient(double width, std::span<float> gradient) const;

  Metric metric_;
  bool is_average_precision_;
  Answers answers_;
  std::vector<int64_t> irrelevant_;
  float threshold_;
  double slack_;
  int64_t margin_count_ = 0;
  double precision_floor_;

  int64_t crossed_count_ = 0;
  double min_precision_ = 1;
  int64_t rank_ = 1;  // these three are of the last update
  double spread_ = 0;
  std::vector<float> scores_;
  std::vector<float> max_margins_;  // for each irrelevant candidate, over all updates; infinite once it was a target
  int64_t target_count_ = 0;
};

}  // namespace misrank
