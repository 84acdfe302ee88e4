#pragma once

// Objectives that use the data's labels, and aim at one of the reported metrics.

#include "misrank/attacks/ascent.h"
#include "misrank/attacks/ranking/loss.h"

namespace misrank {

/// Adds `objective`, and the settings that go with it. An attack that can do without labels offers "similarity".
std::vector<Setting> with_objective_settings(std::vector<Setting> settings, const std::string& default_objective);
/// Null for "similarity", and for an attack that has no such setting.
const Metric* get_ranking_metric(const Plan& plan);
/// Throws an IdleOption for a setting that the objective does not read.
void check_objective_settings(const Plan& plan);

/// A batch's ranking losses. It judges every iterate as it would be saved and scored, and keeps each query's worst.
class RankingObjective {
 public:
  struct Iterate {
    Severity severity = {};
    at::Tensor image = {};
  };

  struct QueryState {
    RankingProblem problem;
    std::unique_ptr<RankingLoss> loss = {};  // from the first evaluation
    std::vector<float> scores = {};          // of the last iterate
    Iterate last = {};
    Iterate closest = {};  // to crossing the next margin
    Iterate worst = {};    // the same, among those that also cross the earlier margins

    bool is_done() const { return loss && loss->is_done(); }
  };

  RankingObjective(const Plan& plan, const Context& context, const Batch& batch);

  /// Rounds `images`, one for each of the batch's `queries`, and updates those queries' states. Returns all of their
  /// candidates' scores in turn, which are differentiable if the images are.
  at::Tensor evaluate(const at::Tensor& images, const std::vector<int64_t>& queries);
  /// The losses' gradient with respect to those scores. `targets` is empty, or has an entry for each query.
  at::Tensor compute_score_gradient(const std::vector<int64_t>& queries, double temperature,
                                    const std::vector<std::optional<int64_t>>& targets = {}) const;

  QueryState& get_state(int64_t query) { return states_[query]; }
  bool is_done() const;
  at::Tensor get_worst_images() const;

 private:
  std::vector<at::Tensor> compute_scores(const at::Tensor& images, const std::vector<int64_t>& queries) const;

  const Metric& metric_;
  double slack_;
  Surrogate surrogate_;
  c10::Device device_;
  std::vector<QueryState> states_;
};

/// What `pgd`, `apgd` and `square` maximize: a ranking objective if the plan names one, and otherwise the distance from
/// the image's captions or its own embedding.
class SelectedObjective {
 public:
  SelectedObjective(const Plan& plan, const Context& context, const Batch& batch);

  /// One loss for each image of the batch.
  at::Tensor operator()(const at::Tensor& images);
  bool is_ranking() const { return ranking_.has_value(); }
  bool is_done() const { return ranking_ && ranking_->is_done(); }
  /// The worst rounded iterate of a ranking objective, or else the attack's own `images`.
  at::Tensor select_result(const at::Tensor& images) const { return ranking_ ? ranking_->get_worst_images() : images; }

 private:
  std::optional<RankingObjective> ranking_;
  std::vector<double> margin_scales_;
  Objective similarity_;
};

}  // namespace misrank
