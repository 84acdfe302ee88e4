#include "misrank/attacks/ranking/loss.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace misrank {
namespace {

constexpr double negligible_precision = 0.003;

std::vector<float> gather_scores(std::span<const float> scores, const std::vector<int64_t>& indices) {
  std::vector<float> values(indices.size());
  std::ranges::transform(indices, values.begin(), [&](int64_t index) { return scores[index]; });
  return values;
}

/// `rank` counts from 1, and stops at the last value.
float find_kth_largest(std::vector<float> values, int64_t rank) {
  const auto kth = values.begin() + (std::min(rank, std::ssize(values)) - 1);
  std::ranges::nth_element(values, kth, std::greater());
  return *kth;
}

double compute_spread(std::span<const float> scores) {
  constexpr int64_t top_count = 128;  // the rest of a gallery has no part in who comes first
  std::vector<float> top(scores.begin(), scores.end());
  const auto end = top.begin() + std::min(top_count, std::ssize(top));
  std::ranges::nth_element(top, end, std::greater());
  top.erase(end, top.end());
  const double mean = std::accumulate(top.begin(), top.end(), 0.0) / static_cast<double>(top.size());
  double squares = 0;
  for (const float score : top) squares += (score - mean) * (score - mean);
  return std::max(std::sqrt(squares / static_cast<double>(top.size())), 1e-12);
}

/// The derivative of the logistic function.
float compute_kernel(double distance) {
  const float decay = std::exp(-std::min(static_cast<float>(std::abs(distance)), 60.0F));
  return decay / ((1 + decay) * (1 + decay));
}

/// Adds the gradient of a smoothed order statistic, times `sign`: weights that sum to 1, on the scores near `centre`.
void add_order_gradient(std::span<const float> scores, const std::vector<int64_t>& indices, float centre, double width,
                        float sign, std::span<float> gradient) {
  std::vector<float> weights = gather_scores(scores, indices);
  for (float& weight : weights) weight = compute_kernel((weight - centre) / width);
  const float factor = sign / std::reduce(weights.begin(), weights.end());
  for (size_t i = 0; i < indices.size(); ++i) gradient[indices[i]] += factor * weights[i];
}

}  // namespace

RankingLoss::RankingLoss(const Metric& metric, const RankingProblem& problem, int64_t candidate_count, double slack)
    : metric_(metric),
      is_average_precision_(metric.kind == Metric::Kind::average_precision && problem.answers.right.size() > 1),
      answers_(problem.answers),
      threshold_(problem.threshold.value_or(0)),
      slack_(slack),
      precision_floor_(rank_last(answers_, candidate_count).plain_average_precision) {
  std::vector<bool> is_listed(candidate_count);
  for (const int64_t index : answers_.right) is_listed[index] = true;
  for (const int64_t index : answers_.junk) is_listed[index] = true;
  for (int64_t index = 0; index < candidate_count; ++index) {
    if (!is_listed[index]) irrelevant_.push_back(index);
  }
  max_margins_.assign(irrelevant_.size(), -INFINITY);
  if (answers_.right.empty() || irrelevant_.empty()) {
    min_precision_ = precision_floor_;
    return;
  }
  // The K-th margin needs K irrelevant items. A lone relevant item at rank K has an average precision of 1 / K.
  const int64_t max_k = metric.kind == Metric::Kind::average_precision
                            ? std::lround(std::ceil(1 / (precision_floor_ + negligible_precision)))
                            : std::max<int64_t>(metric.k, 1);
  margin_count_ = std::min(max_k, std::ssize(irrelevant_));
}

double RankingLoss::get_excess_precision() const {
  if (is_average_precision_) return min_precision_ - precision_floor_;
  return crossed_count_ < recall_depths.back() ? INFINITY
                                               : 1 / static_cast<double>(crossed_count_ + 1) - precision_floor_;
}

bool RankingLoss::is_done() const {
  return is_average_precision_ ? get_excess_precision() <= negligible_precision : crossed_count_ == margin_count_;
}

std::pair<float, float> RankingLoss::find_margin_scores(std::span<const float> scores, int64_t rival_rank) const {
  // Precision@K falls when the n-th irrelevant item overtakes the relevant one that has the last of the K ranks.
  const int64_t relevant_rank = metric_.kind == Metric::Kind::precision ? metric_.k + 1 - rival_rank : 1;
  return {metric_.kind == Metric::Kind::detection ? threshold_
                                                  : find_kth_largest(gather_scores(scores, irrelevant_), rival_rank),
          find_kth_largest(gather_scores(scores, answers_.right), relevant_rank)};
}

double RankingLoss::compute_margin(std::span<const float> scores) const {
  const auto [rival, relevant] = find_margin_scores(scores, get_rival_rank());
  return static_cast<double>(rival) - relevant;
}

bool RankingLoss::holds_level() const {
  if (crossed_count_ == 0) return true;
  const auto [rival, relevant] = find_margin_scores(scores_, crossed_count_);
  return rival >= relevant;
}

Severity RankingLoss::update(std::span<const float> scores) {
  if (answers_.right.empty() || irrelevant_.empty()) return {0, 0};
  scores_.assign(scores.begin(), scores.end());
  spread_ = compute_spread(scores);
  const float best_relevant = find_kth_largest(gather_scores(scores, answers_.right), 1);
  for (size_t i = 0; i < irrelevant_.size(); ++i) {
    max_margins_[i] = std::max(max_margins_[i], scores[irrelevant_[i]] - best_relevant);
  }
  if (is_average_precision_) {
    const Ranking ranking = rank_answers(scores.data(), std::ssize(scores), answers_);
    rank_ = ranking.rank;
    min_precision_ = std::min(min_precision_, ranking.plain_average_precision);
    return {-(ranking.average_precision + ranking.plain_average_precision) / 2, compute_margin(scores)};
  }
  for (; !is_done(); ++crossed_count_) {
    const double margin = compute_margin(scores);
    if (margin != 0 && margin < (crossed_count_ + 1 == margin_count_ ? slack_ * spread_ : 0)) break;
  }
  return {static_cast<double>(crossed_count_), compute_margin(scores)};
}

std::optional<int64_t> RankingLoss::choose_target(std::span<const float> clean_scores) {
  // In turn, the nearest to the clean image and the one that any iterate came nearest to.
  const bool by_clean_score = target_count_++ % 2 == 0;
  const auto get_priority = [&](size_t i) { return by_clean_score ? clean_scores[irrelevant_[i]] : max_margins_[i]; };
  std::optional<size_t> best;
  for (size_t i = 0; i < irrelevant_.size(); ++i) {
    if (max_margins_[i] != INFINITY && (!best || get_priority(i) > get_priority(*best))) best = i;
  }
  if (!best) return std::nullopt;
  max_margins_[*best] = INFINITY;
  return irrelevant_[*best];
}

void RankingLoss::write_gradient(double temperature, std::optional<int64_t> target, std::span<float> gradient) const {
  std::ranges::fill(gradient, 0);
  if (scores_.empty()) {  // nothing can be lost, and a zero gradient would be reported as masked
    gradient.front() = 1;
    return;
  }
  const double width = temperature * spread_;
  if (is_average_precision_ && !target) return write_precision_gradient(width, gradient);
  const auto [rival, relevant] = find_margin_scores(scores_, get_rival_rank());
  add_order_gradient(scores_, answers_.right, relevant, width, -1, gradient);
  if (target) {
    gradient[*target] += 1;
  } else if (metric_.kind != Metric::Kind::detection) {
    add_order_gradient(scores_, irrelevant_, rival, width, 1, gradient);
  }
}

/// The i-th relevant item has precision i / (i + n), where n counts the irrelevant items before it. Each step of that
/// count becomes a logistic function.
void RankingLoss::write_precision_gradient(double width, std::span<float> gradient) const {
  constexpr size_t max_relevant_count = 64;                         // more are sampled evenly by rank
  width = std::max(width, std::abs(compute_margin(scores_)) / 16);  // so that the kernel reaches a rival
  std::vector<int64_t> relevant = answers_.right;
  std::ranges::sort(relevant, std::greater(), [&](int64_t index) { return scores_[index]; });
  const std::vector<float> rivals = gather_scores(scores_, irrelevant_);
  std::vector<float> kernels(rivals.size());
  for (size_t i = 0; i < relevant.size(); i += (relevant.size() + max_relevant_count - 1) / max_relevant_count) {
    const float score = scores_[relevant[i]];
    std::ranges::transform(rivals, kernels.begin(),
                           [&](float rival) { return compute_kernel((rival - score) / width); });
    const auto ahead_count = std::ranges::count_if(rivals, [&](float rival) { return rival >= score; });
    const auto factor = static_cast<float>(static_cast<double>(i + 1) / std::pow(i + 1 + ahead_count, 2));
    for (size_t j = 0; j < rivals.size(); ++j) gradient[irrelevant_[j]] += factor * kernels[j];
    gradient[relevant[i]] -= factor * std::reduce(kernels.begin(), kernels.end());
  }
  const float total = -std::ranges::min(gradient);
  for (float& weight : gradient) weight /= total;
}

}  // namespace misrank
