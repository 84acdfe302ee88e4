// Lowers one reported metric for each query, in rounds of descent. Short runs toward each of the nearest rivals, as in
// AutoAttack's APGD-T, find the promising ones, and longer runs refine those. A query leaves as soon as it is lost, and
// skips the rounds that it is too far from being lost to profit from.

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "misrank/attacks/ranking/objective.h"
#include "misrank/nn/autograd.h"

namespace misrank {
namespace {

/// Which queries take part in a round.
struct Admission {
  /// The distance that is left to the next margin, over the distance that the attack has covered.
  double max_gap_ratio = INFINITY;
  double min_excess_precision = 0;  // a query also leaves the round when it falls to this
};

struct Round {
  enum class Start : uint8_t {
    initial,   // the corpus's own start, or random
    closest,   // the iterate that came closest to the next margin
    targeted,  // random, and the first steps go toward the next rival
    candidate  // the best result of the targeted rounds that has not been refined
  };

  Start start;
  int64_t steps;
  double step_size;                        // of the first step, as a fraction of --alpha
  std::pair<double, double> temperatures;  // of the first step and the last
  Admission admission;
};

constexpr double momentum = 0.4;
constexpr double targeted_fraction = 0.6;  // of a targeted round's steps; the rest are on the objective itself
constexpr int64_t refined_candidates = 2;  // after each wave of targeted rounds
/// With no rival to approach, one targeted round in this many is a plain restart.
constexpr int64_t restart_interval = 4;

/// Hardened models have rough losses, on which large steps and long decays find deeper minima than small steps do.
std::vector<Round> plan_rounds(int64_t steps, int64_t target_count) {
  using enum Round::Start;
  std::vector<Round> rounds{{initial, steps, 1, {0.5, 0.25}, {}},
                            {closest, 2 * steps, 0.7, {0.25, 0.04}, {INFINITY, 0.01}}};
  if (target_count == 0) return rounds;
  Admission admission{2, 0.02};
  for (int64_t wave_size = 8; target_count > 0; target_count -= wave_size, wave_size *= 2) {
    const Round toward_rival{targeted, std::max<int64_t>(6 * steps / 10, 2), 1, {0.25, 0.25}, admission};
    rounds.insert(rounds.end(), std::min(wave_size, target_count), toward_rival);
    rounds.insert(rounds.end(), refined_candidates, {candidate, 2 * steps, 0.7, {0.25, 0.04}, admission});
    admission = {admission.max_gap_ratio / 3, std::min(admission.min_excess_precision * 3, 0.5)};
  }
  rounds.push_back({closest, 8 * steps, 0.7, {0.25, 0.013}, {0.15, 0.02}});
  rounds.push_back({closest, 25 * steps, 0.7, {0.04, 0.013}, {0.04, 0.1}});
  rounds.push_back({closest, 25 * steps, 1, {0.1, 0.013}, {0.02, 1}});  // only for margins: no precision is over 1
  rounds.insert(rounds.end(), 3, {closest, 4 * steps, 0.12, {0.02, 0.002}, {0.04, 0.05}});  // for single overtakings
  return rounds;
}

/// The attack on one batch.
class MarginSearch {
 public:
  MarginSearch(const Plan& plan, const Context& context, Batch& batch)
      : plan_(plan),
        context_(context),
        batch_(batch),
        objective_(plan, context, batch),
        searches_(batch.queries.size()) {}

  at::Tensor run() {
    const std::vector<Round> rounds = plan_rounds(plan_.steps, plan_.settings.count("targets"));
    for (size_t i = 0; i < rounds.size() && !objective_.is_done(); ++i) {
      if (rounds[i].start == Round::Start::targeted) score_clean_images();
      run_round(rounds[i]);
      finished_fraction_ = static_cast<double>(i + 1) / static_cast<double>(rounds.size());
    }
    return objective_.get_worst_images();
  }

 private:
  using Iterate = RankingObjective::Iterate;

  struct Search {
    std::vector<float> clean_scores;
    std::vector<Iterate> candidates;  // the worst last
    Iterate round_result;
    int64_t round_count = 0;  // of the targeted rounds that it was admitted to
  };

  /// The queries that are in a round, with their tensors, [queries, 3, height, width].
  struct Descent {
    std::vector<int64_t> queries;
    std::vector<std::optional<int64_t>> targets;
    at::Tensor clean;
    at::Tensor perturbations;
    at::Tensor velocity;
  };

  void score_clean_images() {
    std::vector<int64_t> queries;
    for (int64_t query = 0; query < std::ssize(searches_); ++query) {
      if (!objective_.get_state(query).is_done() && searches_[query].clean_scores.empty()) queries.push_back(query);
    }
    if (queries.empty()) return;
    objective_.evaluate(select_rows(batch_.images, queries), queries);
    for (const int64_t query : queries) searches_[query].clean_scores = objective_.get_state(query).scores;
  }

  static bool is_open(const RankingObjective::QueryState& state, const Admission& admission) {
    return !state.is_done() && state.loss->get_excess_precision() > admission.min_excess_precision;
  }

  bool is_admitted(int64_t query, const Admission& admission) {
    const RankingObjective::QueryState& state = objective_.get_state(query);
    if (!state.loss) return true;
    if (!is_open(state, admission)) return false;
    if (!state.loss->has_margins() || searches_[query].clean_scores.empty()) return true;
    const double margin = state.closest.severity.margin;
    return -margin <= admission.max_gap_ratio * (margin - state.loss->compute_margin(searches_[query].clean_scores));
  }

  /// Undefined if the query has no such start.
  at::Tensor take_start(int64_t query, Round::Start start) {
    std::vector<Iterate>& candidates = searches_[query].candidates;
    if (start == Round::Start::closest) return objective_.get_state(query).closest.image;
    if (start == Round::Start::candidate) {
      if (candidates.empty()) return {};
      const at::Tensor image = candidates.back().image;
      candidates.pop_back();
      return image;
    }
    if (start == Round::Start::initial && context_.corpus.start) {
      if (const at::Tensor image = context_.corpus.start(batch_.queries[query].index); image.defined()) {
        return image.to(context_.device);
      }
    }
    const at::Tensor clean = batch_.images[query];
    const double eps = plan_.budget.eps();
    return clean + batch_.queries[query].random.uniform(clean.sizes(), -eps, eps).to(context_.device);
  }

  Descent start_round(const Round& round) {
    Descent descent;
    std::vector<at::Tensor> starts;
    for (int64_t query = 0; query < std::ssize(searches_); ++query) {
      if (!is_admitted(query, round.admission)) continue;
      RankingObjective::QueryState& state = objective_.get_state(query);
      Search& search = searches_[query];
      std::optional<int64_t> target;
      if (round.start == Round::Start::targeted) {
        // Detection has no rival, but a run toward one leaves the original in a new direction, as a restart does.
        const bool is_restart =
            state.problem.fixed_scores.defined() ||
            (get_ranking_metric(plan_)->kind == Metric::Kind::detection && search.round_count % 2 == 0);
        if (!is_restart) target = state.loss->choose_target(search.clean_scores);
        const bool is_thinned = !target && get_ranking_metric(plan_)->kind != Metric::Kind::detection;
        if (search.round_count++ % restart_interval != 0 && is_thinned) continue;
      }
      const at::Tensor start = take_start(query, round.start);
      if (!start.defined()) continue;
      starts.push_back(start);
      descent.queries.push_back(query);
      descent.targets.push_back(target);
      search.round_result = {};
    }
    if (starts.empty()) return descent;
    descent.clean = select_rows(batch_.images, descent.queries);
    descent.perturbations = at::stack(starts).sub_(descent.clean);
    descent.velocity = at::zeros_like(descent.perturbations);
    return descent;
  }

  void run_round(const Round& round) {
    Descent descent = start_round(round);
    const std::vector<int64_t> queries = descent.queries;
    for (int64_t step = 0; step <= round.steps && !descent.queries.empty(); ++step) run_step(round, step, descent);
    if (round.start != Round::Start::targeted) return;
    for (const int64_t query : queries) {
      std::vector<Iterate>& candidates = searches_[query].candidates;
      candidates.push_back(searches_[query].round_result);
      std::ranges::stable_sort(candidates, {}, &Iterate::severity);
      if (std::ssize(candidates) > refined_candidates) candidates.erase(candidates.begin());
    }
  }

  /// The last step of a round only evaluates.
  void run_step(const Round& round, int64_t step, Descent& descent) {
    const double eps = plan_.budget.eps();
    const at::Tensor images =
        descent.perturbations.clamp_(-eps, eps).add(descent.clean).clamp_(0, 1).requires_grad_(step < round.steps);
    const at::Tensor scores = objective_.evaluate(images, descent.queries);
    std::vector<int64_t> unfinished;  // as rows of the descent
    for (int64_t row = 0; row < std::ssize(descent.queries); ++row) {
      const RankingObjective::QueryState& state = objective_.get_state(descent.queries[row]);
      Iterate& result = searches_[descent.queries[row]].round_result;
      if (round.start == Round::Start::targeted && state.last.severity > result.severity) {
        result = {state.last.severity, state.last.image.clone()};
      }
      if (is_open(state, round.admission)) unfinished.push_back(row);
    }
    report_progress();
    if (unfinished.empty() || step == round.steps) return descent.queries.clear();

    const double fraction = static_cast<double>(step) / static_cast<double>(round.steps);
    if (fraction >= targeted_fraction) descent.targets.clear();
    const double temperature =
        round.temperatures.first * std::pow(round.temperatures.second / round.temperatures.first, fraction);
    at::Tensor gradient = nn::gradients(
        scores * objective_.compute_score_gradient(descent.queries, temperature, descent.targets), {images})[0];
    if (unfinished.size() < descent.queries.size()) {
      for (at::Tensor* tensor : {&gradient, &descent.clean, &descent.perturbations, &descent.velocity}) {
        *tensor = select_rows(*tensor, unfinished);
      }
      descent.queries = select_elements(descent.queries, unfinished);
      if (!descent.targets.empty()) descent.targets = select_elements(descent.targets, unfinished);
    }

    // Toward a rival that has the relevant item's own embedding, a zero gradient is no sign of masking.
    const bool is_targeted = !descent.targets.empty() && round.start == Round::Start::targeted;
    if (is_targeted) require_finite(gradient);
    const at::Tensor sizes =
        (is_targeted ? gradient.abs().mean({1, 2, 3}, true) : check_gradient(gradient, batch_, descent.queries))
            .clamp_min(1e-30);
    descent.velocity.mul_(momentum).addcdiv_(gradient, sizes);
    const double decay = (1 + std::cos(std::numbers::pi * fraction)) / 2;
    descent.perturbations.add_(descent.velocity.sign(), plan_.alpha * round.step_size * decay);
  }

  void report_progress() {
    double sum = 0;
    for (int64_t query = 0; query < std::ssize(searches_); ++query) {
      sum += objective_.get_state(query).is_done() ? 1 : finished_fraction_;
    }
    batch_.report(sum / static_cast<double>(searches_.size()));
  }

  static at::Tensor select_rows(const at::Tensor& tensor, const std::vector<int64_t>& rows) {
    return tensor.index_select(0, at::tensor(rows).to(tensor.device()));
  }

  template <typename Value>
  static std::vector<Value> select_elements(const std::vector<Value>& values, const std::vector<int64_t>& indices) {
    std::vector<Value> selected(indices.size());
    std::ranges::transform(indices, selected.begin(), [&](int64_t index) { return values[index]; });
    return selected;
  }

  const Plan& plan_;
  const Context& context_;
  Batch& batch_;
  RankingObjective objective_;
  std::vector<Search> searches_;
  double finished_fraction_ = 0;  // of the rounds
};

struct Margin final : Attack {
  Margin(const Plan& plan, const Context& context) : plan(plan), context(context) {}

  Proposal propose(Batch& batch) const override { return {MarginSearch(plan, context, batch).run()}; }

  const Plan& plan;
  const Context& context;
};

double count_max_passes(int64_t steps, const Plan& plan) {
  const int64_t target_count = plan.settings.count("targets");
  double passes = target_count > 0 ? 0.5 : 0;  // for the clean scores
  for (const Round& round : plan_rounds(steps, target_count)) passes += static_cast<double>(round.steps) + 0.5;
  return passes;
}

}  // namespace

AttackInfo margin() {
  return {
      .name = "margin",
      .summary = "Uses the labels to lower one metric, with runs toward each of a query's nearest rivals.",
      .source = "misrank's own; the targeted runs follow Croce and Hein's APGD-T, arXiv:2003.01690",
      .levels = 8,
      .schedule = Schedule{.description = "a first round of 10 steps from a size of 2.5 eps, and more rounds as needed",
                           .steps = [](const Plan&) { return 10; },
                           .alpha = [](double eps, int64_t) { return 2.5 * eps; },
                           .passes = count_max_passes},
      .settings = with_objective_settings(
          {{"targets", int64_t{56}, "the most rivals that a query is moved toward", Concern::images, 0, 10'000}},
          "recall@10"),
      .check = check_objective_settings,
      .make = make_attack<Margin>};
}

}  // namespace misrank
