#include "misrank/attacks/ranking/objective.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <numbers>
#include <numeric>

#include "misrank/attacks/objectives.h"
#include "misrank/base/error.h"
#include "misrank/base/parallel.h"
#include "misrank/metrics/reranking.h"
#include "misrank/nn/autograd.h"

namespace misrank {
namespace {

constexpr const char* similarity_objective = "similarity";

/// The shortlisted rows get the matching head's logits, raised above every cosine.
at::Tensor rerank_scores(const at::Tensor& cosines, const RankingProblem& problem, const Surrogate::Fuse& fuse,
                         const Model& model) {
  constexpr double offset = 32;
  const at::Tensor values = cosines.detach().cpu().contiguous();
  std::vector<int64_t> candidates;  // in order, so the rows come before the fixed ones
  std::vector<std::string> texts;
  std::vector<float> fixed_logits;
  for (const int32_t index : shortlist(values.const_data_ptr<float>(), values.size(0), model.reranking.depth)) {
    candidates.push_back(index);
    if (index < std::ssize(problem.texts)) {
      texts.push_back(problem.texts[index]);
    } else {
      fixed_logits.push_back(problem.fixed_logits[index - problem.texts.size()]);
    }
  }
  if (candidates.empty()) return cosines;
  at::Tensor logits = at::tensor(fixed_logits).to(cosines.device());
  if (!texts.empty()) logits = at::cat({model.fusion->logits(fuse(texts)).select(1, 0), logits});
  return cosines.index_put({at::tensor(candidates).to(cosines.device())}, logits + offset,
                           /*accumulate=*/model.reranking.adds_cosine);
}

}  // namespace

std::vector<Setting> with_objective_settings(std::vector<Setting> settings, const std::string& default_objective) {
  std::vector<std::string> objectives;
  if (default_objective == similarity_objective) objectives.emplace_back(similarity_objective);
  for (const Metric& metric : all_metrics) {
    if (metric.kind != Metric::Kind::plain_average_precision) objectives.emplace_back(metric.key);
  }
  using enum Concern;
  settings.insert(
      settings.end(),
      {{"objective", default_objective, "what to lower; a metric uses the data's labels", images, 0, 0, objectives},
       {"task",
        "first",
        "the task or the landmark protocol whose metric is lowered",
        images,
        0,
        0,
        {"first", "text_to_image", "easy", "medium", "hard"}},
       {"caption", int64_t{0}, "for text_to_image, the index of the query among an image's captions", images},
       {"rerank",
        "true",
        "whether the metric is that of the re-ranked order, if the model re-ranks",
        images,
        0,
        0,
        {"true", "false"}},
       {"slack", 0.001, "how far past the last margin to go, in standard deviations of the top scores", images, 0,
        100}});
  return settings;
}

const Metric* get_ranking_metric(const Plan& plan) {
  return plan.settings.values().contains("objective") ? find_metric(plan.settings.choice("objective")) : nullptr;
}

void check_objective_settings(const Plan& plan) {
  const Settings& settings = plan.settings;
  const Metric* metric = get_ranking_metric(plan);
  for (const std::string name : {"task", "caption", "rerank", "slack"}) {
    if (metric == nullptr && settings.was_assigned(name))
      throw IdleOption("--set " + name, "the objective is similarity");
  }
  if (settings.was_assigned("caption") && settings.choice("task") != "text_to_image") {
    throw IdleOption("--set caption", "the task is not text_to_image");
  }
}

RankingObjective::RankingObjective(const Plan& plan, const Context& context, const Batch& batch)
    : metric_(*get_ranking_metric(plan)),
      slack_(plan.settings.number("slack")),
      surrogate_(context.surrogates.front().with_exact_resize()),
      device_(context.device) {
  if (!context.corpus.ranking_problem) {
    throw InputError(
        "The objective {} needs a labelled gallery, and an attack on tensors has none. Use misrank.attack.",
        metric_.key);
  }
  at::Tensor shared_rows;  // which are copied to the device once
  for (const Query& query : batch.queries) {
    RankingProblem problem = context.corpus.ranking_problem(query.index);
    if (problem.rows.defined()) {
      const bool is_shared = problem.rows.is_same(shared_rows);
      shared_rows = problem.rows;
      problem.rows = is_shared ? states_.back().problem.rows : problem.rows.to(device_);
    }
    if (problem.fixed_scores.defined()) problem.fixed_scores = problem.fixed_scores.to(device_);
    states_.push_back({std::move(problem)});
  }
}

std::vector<at::Tensor> RankingObjective::compute_scores(const at::Tensor& images,
                                                         const std::vector<int64_t>& queries) const {
  const RankingProblem& first = states_[queries.front()].problem;
  if (!first.rows.defined()) return {surrogate_.class_scores(images).sum(1).flatten()};
  const at::Tensor embeddings = surrogate_.encode_image(images);
  const bool shares_rows = std::ranges::all_of(states_, [&](const QueryState& state) {
    return state.problem.rows.is_same(first.rows) && !state.problem.fixed_scores.defined();
  });
  if (shares_rows && first.texts.empty()) return {embeddings.mm(first.rows.t()).flatten()};

  const std::vector<Surrogate::Fuse> fusions =
      first.texts.empty() ? std::vector<Surrogate::Fuse>() : surrogate_.look_at(images, Surrogate::Images::attacked);
  std::vector<at::Tensor> all = embeddings.unbind();
  for (size_t i = 0; i < queries.size(); ++i) {
    const RankingProblem& problem = states_[queries[i]].problem;
    all[i] = problem.rows.mv(all[i]);
    if (problem.fixed_scores.defined()) all[i] = at::cat({all[i], problem.fixed_scores});
    if (!fusions.empty()) all[i] = rerank_scores(all[i], problem, fusions[i], surrogate_.model());
  }
  return all;
}

at::Tensor RankingObjective::evaluate(const at::Tensor& images, const std::vector<int64_t>& queries) {
  const at::AutoGradMode mode(nn::tracks_gradient(images));
  const at::Tensor rounded = (images.detach() * 255).round_().div_(255);
  const std::vector<at::Tensor> parts =
      compute_scores(nn::with_gradient(images, rounded, [](const at::Tensor& gradient) { return gradient; }), queries);
  const at::Tensor scores = at::cat(parts);
  const at::Tensor values = scores.detach().cpu();

  const float* next = values.const_data_ptr<float>();
  for (int64_t i = 0; i < std::ssize(queries); ++i) {
    const int64_t count = parts.size() == 1 ? values.size(0) / std::ssize(queries) : parts[i].size(0);
    QueryState& state = states_[queries[i]];
    state.scores.assign(next, next + count);
    state.last.image = rounded[i];
    next += count;
  }
  for_each_index(std::ssize(queries), [&](int64_t i) {
    QueryState& state = states_[queries[i]];
    if (!state.loss)
      state.loss = std::make_unique<RankingLoss>(metric_, state.problem, std::ssize(state.scores), slack_);
    state.last.severity = state.loss->update(state.scores);
  });
  for (const int64_t query : queries) {
    QueryState& state = states_[query];
    if (state.last.severity <= state.worst.severity) continue;
    const Iterate copy{state.last.severity, state.last.image.clone()};  // a view would hold the whole batch
    if (copy.severity > state.closest.severity) state.closest = copy;
    if (state.loss->holds_level()) state.worst = copy;
  }
  return scores;
}

at::Tensor RankingObjective::compute_score_gradient(const std::vector<int64_t>& queries, double temperature,
                                                    const std::vector<std::optional<int64_t>>& targets) const {
  std::vector<int64_t> starts{0};
  for (const int64_t query : queries) starts.push_back(starts.back() + std::ssize(states_[query].scores));
  const at::Tensor gradient = at::empty({starts.back()});
  for_each_index(std::ssize(queries), [&, values = gradient.data_ptr<float>()](int64_t i) {
    states_[queries[i]].loss->write_gradient(temperature, targets.empty() ? std::nullopt : targets[i],
                                             {values + starts[i], values + starts[i + 1]});
  });
  return gradient.to(device_);
}

bool RankingObjective::is_done() const { return std::ranges::all_of(states_, &QueryState::is_done); }

at::Tensor RankingObjective::get_worst_images() const {
  std::vector<at::Tensor> images(states_.size());
  std::ranges::transform(states_, images.begin(), [](const QueryState& state) { return state.worst.image; });
  return at::stack(images);
}

SelectedObjective::SelectedObjective(const Plan& plan, const Context& context, const Batch& batch) {
  if (get_ranking_metric(plan) != nullptr) {
    ranking_.emplace(plan, context, batch);
  } else {
    similarity_ = away_from_captions_or_self(context, batch);
  }
}

at::Tensor SelectedObjective::operator()(const at::Tensor& images) {
  if (!ranking_) return similarity_(images);
  constexpr double temperature = 0.1;
  std::vector<int64_t> queries(images.size(0));
  std::iota(queries.begin(), queries.end(), 0);
  const at::Tensor scores = ranking_->evaluate(images, queries);

  // One number that is ordered as severities are: the level, and then the margin mapped to a range of 1.
  std::vector<float> losses;
  for (const int64_t query : queries) {
    const RankingObjective::QueryState& state = ranking_->get_state(query);
    if (query == std::ssize(margin_scales_)) margin_scales_.push_back(state.loss->get_spread());
    const double level = state.last.severity.level * (state.loss->has_margins() ? 1 : 1000);
    losses.push_back(
        static_cast<float>(level + std::atan2(state.last.severity.margin, margin_scales_[query]) / std::numbers::pi));
  }
  at::Tensor values = at::tensor(losses).to(images.device());
  if (!nn::tracks_gradient(scores)) return values;
  // The attacks differentiate the plain sum of the losses.
  return nn::with_gradient(
      scores, values,
      [gradient = ranking_->compute_score_gradient(queries, temperature)](const at::Tensor&) { return gradient; });
}

}  // namespace misrank
