#include "misrank/runs/audit/stages.h"

#include <fmt/format.h>

#include <algorithm>

#include "misrank/attacks/planning.h"
#include "misrank/runs/score/results.h"

namespace misrank {
namespace {

/// Empty where a data set has one task, and for image-to-text search.
std::string get_task_setting(const Task& task) { return task.query_side == Side::captions ? task.name : task.protocol; }

/// Among the captions of its image. It is 0 for a query that is an image.
int64_t get_caption_index(const Task& task, int64_t query) {
  return query - (std::ranges::lower_bound(task.images, task.images[query]) - task.images.begin());
}

/// The recall that has the largest K.
const Metric* find_deepest_recall(const std::vector<Metric>& metrics) {
  return find_metric(std::ranges::max(metrics, {}, [](const Metric& metric) {
                       return metric.kind == Metric::Kind::recall ? metric.k : 0;
                     }).key);
}

std::vector<AuditStage> plan_gradient_stages(const std::vector<Metric>& metrics, const Task& task, size_t index,
                                             bool reranks) {
  const Metric* recall = find_deepest_recall(metrics);
  const bool has_map = std::ranges::contains(metrics, Metric::Kind::average_precision, &Metric::kind);
  const Metric* broadest = has_map ? find_metric("map") : recall;
  // On a re-ranker it pushes the relevant items out of the shortlist, which no gradient of the re-ranked order does.
  AuditStage screening{.attack = "margin",
                       .metric = broadest,
                       .task = index,
                       .is_screening = true,
                       .min_excess_precision = 0.003,
                       .typical_passes = 15,
                       .attacks_reranked_order = false};
  std::vector<AuditStage> stages;
  if (task.query_side == Side::captions) {
    // Every metric of a caption falls with its one score, and each caption may need a perturbation of its own.
    for (int64_t query = 0; query < std::ssize(task.rows); ++query) {
      if (get_caption_index(task, query) < screening.caption) continue;
      if (reranks) stages.push_back(screening);
      stages.push_back({.attack = "margin",
                        .metric = broadest,
                        .task = index,
                        .caption = screening.caption++,
                        .min_excess_precision = 0.01,
                        .typical_passes = 60});
    }
    return stages;
  }
  stages.push_back(screening);
  for (const Metric& metric : metrics) {
    // Recall@K covers every smaller K, precision@1 is recall@1, and the two kinds of mAP fall together.
    const bool is_covered = metric.kind == Metric::Kind::recall ? metric.k < recall->k
                            : metric.kind == Metric::Kind::precision
                                ? metric.k == 1
                                : metric.kind == Metric::Kind::plain_average_precision;
    if (is_covered) continue;
    stages.push_back({.attack = "margin",
                      .metric = find_metric(metric.key),
                      .task = index,
                      .min_excess_precision = 0.02,
                      .typical_passes = 200});
  }
  return stages;
}

}  // namespace

std::string AuditStage::get_name(const std::vector<Task>& tasks) const {
  std::string name = "attack=" + attack;
  if (has_objective()) name += fmt::format(",objective={}", metric->key);
  if (is_screening) name += ",targets=0";
  if (const std::string setting = get_task_setting(tasks[task]); !setting.empty()) name += ",task=" + setting;
  return tasks[task].query_side == Side::captions ? fmt::format("{},caption={}", name, caption) : name;
}

Plan AuditStage::make_plan(const Subject& subject, const Dataset& dataset, const Task& task, int64_t levels) const {
  AttackRequest request{.name = attack, .eps = fmt::format("{}/255", levels), .steps = steps, .max_words = "0"};
  request.adaptation = {subject.defence, !subject.model.random_function.empty()};
  std::vector<std::string>& settings = request.settings;
  if (!has_objective()) return plan_attack(request, dataset.has_captions());

  settings.push_back(fmt::format("objective={}", metric->key));
  if (const std::string setting = get_task_setting(task); !setting.empty()) settings.push_back("task=" + setting);
  if (task.query_side == Side::captions) settings.push_back(fmt::format("caption={}", caption));
  if (is_screening) settings.emplace_back("targets=0");
  if (!attacks_reranked_order) settings.emplace_back("rerank=false");
  // Where the scorer will see other arithmetic or another random draw, a margin that is barely crossed may not count.
  if (request.adaptation.draws() > 1) {
    settings.emplace_back("slack=1");
  } else if (is_screening) {
    settings.emplace_back("slack=0.3");
  }
  return plan_attack(request, dataset.has_captions());
}

std::vector<int64_t> AuditStage::select_queries(const Subject& subject, const Task& task,
                                                const Standings& worst) const {
  std::vector<int64_t> queries;
  for (int64_t query = 0; query < std::ssize(task.rows); ++query) {
    if (get_caption_index(task, query) != caption) continue;
    const Ranking& ranking = worst[this->task][query];
    const Ranking& floor = subject.floors[this->task][query];
    const auto can_fall_from = [&](int64_t k) { return ranking.is_within(k) && ranking.rank < floor.rank; };
    bool is_open =
        metric->evaluate(ranking, subject.get_threshold()) > metric->evaluate(floor, subject.get_threshold());
    if (metric->kind == Metric::Kind::recall) is_open = can_fall_from(metric->k);
    if (metric->kind == Metric::Kind::average_precision) {
      is_open = ranking.plain_average_precision - floor.plain_average_precision > min_excess_precision;
      if (can_fall_from(recall_depths.back())) {
        // With one relevant item, the stage for recall has just made this very attack.
        const bool follows_recall = !is_screening && task.query_side == Side::images;
        is_open = !follows_recall || (is_open && task.answers(query).right.size() > 1);
      }
    }
    if (is_open) queries.push_back(query);
  }
  return queries;
}

std::vector<Metric> get_audited_metrics(const Dataset& dataset, bool quick) {
  std::vector<Metric> metrics = get_metrics(dataset);
  if (quick) metrics.erase(metrics.begin() + 1, metrics.end());
  return metrics;
}

std::vector<AuditStage> plan_stages(const ModelSource& model, const Dataset& dataset, const std::vector<Task>& tasks,
                                    bool quick, bool has_transfer) {
  const std::vector<Metric> metrics = get_audited_metrics(dataset, quick);
  std::vector<AuditStage> stages;
  for (size_t task = 0; task < tasks.size(); ++task) {
    std::ranges::move(plan_gradient_stages(metrics, tasks[task], task, model.reranking.depth > 0),
                      std::back_inserter(stages));
  }
  const Metric* recall = find_deepest_recall(metrics);
  const int64_t square_steps = quick ? 100 : 300;
  for (size_t task = 0; task < tasks.size(); ++task) {
    if (has_transfer)
      stages.push_back({.attack = "sink", .metric = recall, .task = task, .steps = 15, .typical_passes = 20});
    stages.push_back({.attack = "random", .metric = recall, .task = task, .typical_passes = 2});
    for (const Metric& metric : metrics) {
      if (find_metric(metric.key) != recall && metric.kind != Metric::Kind::detection) continue;
      stages.push_back({.attack = "square",
                        .metric = find_metric(metric.key),
                        .task = task,
                        .steps = square_steps,
                        .typical_passes = static_cast<double>(square_steps) / 2});
    }
  }
  return stages;
}

}  // namespace misrank
