#include "misrank/runs/craft/ranking_problems.h"

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "misrank/attacks/ranking/objective.h"
#include "misrank/base/error.h"
#include "misrank/base/progress.h"
#include "misrank/data/tasks.h"
#include "misrank/metrics/detection.h"
#include "misrank/metrics/reranking.h"
#include "misrank/models/pair_logits.h"
#include "misrank/runs/encode/embedding_table.h"
#include "misrank/runs/setup/open_models.h"

namespace misrank {
namespace {

/// In a large gallery a query meets only its relevant items and its nearest irrelevant ones, so that a step's cost does
/// not grow with the gallery. Its rank among those is never deeper than its true rank.
int64_t count_neighbours(int64_t relevant_count) { return 1024 + (4 * relevant_count); }
constexpr int64_t min_gallery_ratio = 8;  // to that count, for a gallery to be large

Task select_task(const Job& job) {
  const std::string& name = job.plan.settings.choice("task");
  std::vector<std::string> names{"first"};
  for (const Task& task : make_tasks(job.dataset, job.items)) {
    if (name == "first" || name == task.name || name == task.protocol) return task;
    if (!task.protocol.empty() || task.query_side == Side::captions) {
      names.push_back(task.protocol.empty() ? task.name : task.protocol);
    }
  }
  throw InputError("--set task={}: the data has no such task. Use {}.", name, fmt::join(names, " or "));
}

class RankingProblems {
 public:
  RankingProblems(const Job& job, const Machine& machine) : job_(job), task_(select_task(job)) {
    const Dataset& dataset = job.dataset;
    for (const int64_t item : job.items) {
      const auto [first, last] = std::ranges::equal_range(task_.images, item);
      queries_.push_back(first - task_.images.begin() + job.plan.settings.count("caption") % (last - first));
    }
    if (!dataset.has_gallery()) return;

    const ModelSource& model = job.surrogates.front();
    Encoder encoder(model, machine);
    table_ = clean_table(encoder, model, dataset, task_.gallery_side);
    gallery_.emplace(table_.gallery(task_.gallery));
    if (job.scoring.false_match_rate) {
      threshold_ =
          match_threshold(table_.gallery(task_.gallery, false), items_alike(dataset), *job.scoring.false_match_rate);
    }
    if (model.reranking.depth > 0 && job.plan.settings.choice("rerank") == "true") captions_ = dataset.captions();

    int64_t max_relevant_count = 0;
    for (const int64_t query : queries_) {
      max_relevant_count = std::max(max_relevant_count, std::ssize(task_.answers(query).right));
    }
    const int64_t neighbour_count = count_neighbours(max_relevant_count);
    const bool is_large = gallery_->size() > min_gallery_ratio * neighbour_count;
    if (is_large || task_.query_side == Side::captions) {
      std::vector<int64_t> rows = queries_;
      for (int64_t& row : rows) row = task_.rows[row];
      query_rows_ = clean_table(encoder, model, dataset, task_.query_side)[rows];
    }
    const auto hide_listed_items = [&](int64_t index) {
      Answers answers = task_.answers(queries_[index]);
      answers.right.insert(answers.right.end(), answers.junk.begin(), answers.junk.end());
      answers.similarities.assign(answers.right.size(), -INFINITY);
      return answers;
    };
    if (is_large) {
      neighbours_ = shortlists(query_rows_, *gallery_, neighbour_count, hide_listed_items);
    } else {
      all_rows_ = gallery_->rows(0, gallery_->size());
    }
    if (!captions_.empty() && task_.query_side == Side::captions) {
      fuse_rivals(encoder.model(), machine,
                  shortlists(query_rows_, *gallery_, model.reranking.depth, hide_listed_items));
    }
  }
  RankingProblems(const RankingProblems&) = delete;  // the gallery refers to the table and the task
  RankingProblems& operator=(const RankingProblems&) = delete;

  RankingProblem make_problem(int64_t item) const {
    const int64_t index = std::ranges::lower_bound(job_.items, item) - job_.items.begin();
    RankingProblem problem{.rows = all_rows_, .answers = task_.answers(queries_[index]), .threshold = threshold_};
    if (!gallery_) return problem;
    std::vector<int64_t> candidates(all_rows_.defined() ? gallery_->size() : 0);
    std::iota(candidates.begin(), candidates.end(), 0);
    if (!all_rows_.defined()) candidates = restrict_to_neighbours(*gallery_, neighbours_[index], problem);

    if (task_.query_side == Side::captions) return swap_sides(std::move(problem), index, candidates);
    for (size_t i = 0; !captions_.empty() && i < candidates.size(); ++i) {
      problem.texts.push_back(captions_.at(task_.gallery.at(candidates[i])));
    }
    return problem;
  }

 private:
  /// Returns the candidates' indices in the gallery, with the relevant ones first.
  static std::vector<int64_t> restrict_to_neighbours(const Gallery& gallery, const std::vector<int32_t>& neighbours,
                                                     RankingProblem& problem) {
    Answers& answers = problem.answers;
    std::vector<int64_t> candidates = answers.right;
    candidates.insert(candidates.end(), neighbours.begin(), neighbours.end());
    std::iota(answers.right.begin(), answers.right.end(), 0);
    answers.junk.clear();
    std::vector<at::Tensor> rows(candidates.size());
    std::ranges::transform(candidates, rows.begin(), [&](int64_t index) { return gallery.rows(index, index + 1); });
    problem.rows = rows.empty() ? gallery.rows(0, 1) : at::cat(rows);
    return candidates;
  }

  /// When the query is a caption, the attacked image is its relevant item, and the other images' scores are fixed.
  RankingProblem swap_sides(RankingProblem images, int64_t index, const std::vector<int64_t>& candidates) const {
    RankingProblem problem{.rows = query_rows_.narrow(0, index, 1),
                           .fixed_scores = images.rows.mv(query_rows_[index]),
                           .answers = {.right = {0}, .junk = std::move(images.answers.right)}};
    for (int64_t& original : problem.answers.junk) problem.fixed_scores[original++] = -1;
    if (captions_.empty()) return problem;
    problem.texts = {captions_[task_.rows[queries_[index]]]};
    const std::map<int64_t, float>& logits = rival_logits_[index];
    for (const int64_t image : candidates)
      problem.fixed_logits.push_back(logits.contains(image) ? logits.at(image) : 0);
    return problem;
  }

  /// The matching head's logit for each caption with each clean image of its shortlist.
  void fuse_rivals(const Model& model, const Machine& machine, const std::vector<std::vector<int32_t>>& rivals) {
    PairLogits pairs(std::ssize(job_.dataset.items));
    for (size_t index = 0; index < rivals.size(); ++index) {
      for (const int32_t image : rivals[index]) pairs.want(image, task_.rows[queries_[index]]);
    }
    const std::vector<std::vector<int64_t>> batches = pairs.batches(machine.batch);
    Progress progress("Reading rival pairs with " + model.name, static_cast<double>(batches.size()));
    for (size_t i = 0; i < batches.size(); ++i) {
      progress.update(static_cast<double>(i));
      const at::Tensor pixels = read_images(job_.dataset.items_at(batches[i]), model.preprocessing).front().images;
      pairs.fuse(model, batches[i], to_unit_range(pixels), captions_, [](int64_t) {});
    }
    rival_logits_.resize(rivals.size());
    for (size_t index = 0; index < rivals.size(); ++index) {
      for (const int32_t image : rivals[index])
        rival_logits_[index][image] = pairs(image, task_.rows[queries_[index]])[0];
    }
  }

  const Job& job_;
  Task task_;
  std::vector<int64_t> queries_;  // of the task, for each of the job's items
  EmbeddingTable table_;
  std::optional<Gallery> gallery_;
  std::optional<float> threshold_;
  std::vector<std::string> captions_;  // if the model re-ranks
  at::Tensor all_rows_;                // of a small gallery
  at::Tensor query_rows_;
  std::vector<std::vector<int32_t>> neighbours_;        // in a large one
  std::vector<std::map<int64_t, float>> rival_logits_;  // for each query that is a caption, by image
};

}  // namespace

void check_ranking_objective(const Job& job) {
  const Metric* metric = get_ranking_metric(job.plan);
  if (metric == nullptr) return;
  if (job.surrogates.size() != 1) {
    throw InputError(
        "The objective {} ranks by one model, and there are {}. Give one --model, and the others as --target.",
        metric->key, job.surrogates.size());
  }
  if (job.dataset.is_entailment()) {
    throw InputError("The objective {} is for searches and classes, and the data is for entailment. Use co-attack.",
                     metric->key);
  }
  if (metric->kind == Metric::Kind::detection && job.dataset.kind != Dataset::Kind::copies) {
    throw InputError(
        "--set objective=detected: the task is not copy detection. Use recall@1, or add --protocol copy-detection.");
  }
  const ModelSource& model = job.surrogates.front();
  require_can_score(model, job.dataset);
  if (job.plan.settings.was_assigned("rerank") && (model.reranking.depth == 0 || !job.dataset.has_captions())) {
    throw IdleOption("--set rerank", model.name + " does not re-rank this data");
  }
  select_task(job);
}

std::function<RankingProblem(int64_t item)> make_ranking_problems(const Job& job, const Machine& machine) {
  return [problems = std::make_shared<const RankingProblems>(job, machine)](int64_t item) {
    return problems->make_problem(item);
  };
}

}  // namespace misrank
