#include "misrank/runs/score/scorer.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "misrank/io/table.h"
#include "misrank/runs/encode/embedding_table.h"
#include "misrank/runs/score/examples.h"
#include "misrank/runs/score/results.h"
#include "misrank/text/words.h"

namespace misrank {
namespace {

std::vector<int64_t> indices_of(const SavedRun& run) {
  std::vector<int64_t> indices;
  indices.reserve(run.items.size());
  for (const SavedItem& item : run.items) indices.push_back(item.index);
  return indices;
}

/// Those whose last word makes no difference to the model's tokens.
int64_t count_cut_captions(const ModelSource& model, const Dataset& dataset) {
  if (!model.tokenizer) return 0;
  return std::ranges::count_if(dataset.captions(), [&](const std::string& text) {
    const std::vector<Word> words = split_caption(text).words;
    return !words.empty() &&
           model.tokenizer->encode(text) == model.tokenizer->encode(text.substr(0, words.back().begin));
  });
}

}  // namespace

Scorer::Scorer(const Dataset& dataset, const std::vector<int64_t>& items, const Scoring& scoring,
               const Machine& machine)
    : dataset_(dataset), scoring_(scoring), machine_(machine), tasks_(make_tasks(dataset, items)) {}

Scorer::Scorer(const Dataset& dataset, const SavedRun& run, const Scoring& scoring, const Machine& machine)
    : Scorer(dataset, indices_of(run), scoring, machine) {
  run_ = &run;
}

Document Scorer::describe_task(const ModelSource& model, std::string_view role, const Task& task,
                               const Ranked& ranked) const {
  const int64_t unanswerable = std::ranges::count(ranked.conditions[0], 0, &Ranking::rank);
  Document entry{{"model", model.name},
                 {"role", role},
                 {"precision", machine_.scoring_precision(model)},
                 {"task", task.name},
                 {"queries", std::ssize(task.rows) - unanswerable},
                 {"queries_without_answer", unanswerable},
                 {"gallery", std::ssize(task.gallery) + count_distractors(model, task.gallery_side)}};
  if (!task.protocol.empty()) entry["protocol"] = task.protocol;
  if (run_ != nullptr && dataset_.has_gallery()) {
    entry["gallery_attacked"] = scoring_.gallery != GalleryMode::clean;
    entry["gallery_mode"] = gallery_mode_names[std::to_underlying(scoring_.gallery)];
  }
  if (scoring_.target_defence) entry["target_defence"] = scoring_.target_defence->to_string();
  if (scoring_.defence) entry["defence"] = scoring_.defence->to_string();
  if (model.reranking.depth > 0 && dataset_.has_captions()) entry["reranked"] = model.reranking.depth;
  if (ranked.threshold) {
    entry.update({{"threshold", *ranked.threshold}, {"false_match_rate", 100 * scoring_.false_match_rate.value_or(0)}});
  }
  if (ranked.mean_cosine) entry["mean_cosine"] = *ranked.mean_cosine;
  return entry;
}

std::vector<Ranked> Scorer::score(const ModelSource& model, std::string_view role) {
  const Conditions conditions(dataset_, run_);
  std::vector<Ranked> all = rank_conditions(model, dataset_, tasks_, conditions, scoring_, machine_);
  const int64_t cut = count_cut_captions(model, dataset_);
  for (size_t i = 0; i < tasks_.size(); ++i) {
    Document entry = describe_task(model, role, tasks_[i], all[i]);
    if (cut > 0) entry["captions_cut"] = cut;
    for (size_t j = 0; j < conditions.all.size(); ++j) {
      entry[conditions.all[j].name] = describe_scores(all[i].conditions[j], dataset_, all[i].threshold);
      if (run_ != nullptr) add_ranks(model.name, tasks_[i], conditions.all[j].name, all[i].conditions[j]);
    }
    if (run_ != nullptr) add_success_rates(entry, tasks_[i], all[i], dataset_);
    scores_.push_back(entry);
    for (const Document& example : describe_examples(model.name, tasks_[i], all[i], dataset_, conditions, scoring_)) {
      files_.examples.push_back(example);
    }
  }
  return all;
}

void Scorer::add_ranks(const std::string& model, const Task& task, const std::string& condition,
                       const std::vector<Ranking>& rankings) {
  const std::string prefix = fmt::format("{},{},{}", csv_text(model), task.full_name(), condition);
  for (size_t query = 0; query < rankings.size(); ++query) {
    const Ranking& ranking = rankings[query];
    files_.ranks += fmt::format("{},{},{},", prefix, task.rows[query], task.images[query]);
    files_.ranks += ranking.rank == 0
                        ? ",,\n"
                        : fmt::format("{},{:.6f},{}\n", ranking.rank, ranking.similarity, task.row_at(ranking.top()));
  }
}

}  // namespace misrank
