#pragma once

#include "misrank/runs/score/ranker.h"

namespace misrank {

/// Scores models on a data set, one at a time, and gathers the results document's "scores" and the `QueryFiles`.
class Scorer {
 public:
  /// Clean scores, with those items as the queries.
  Scorer(const Dataset& dataset, const std::vector<int64_t>& items, const Scoring& scoring, const Machine& machine);
  /// A run's scores with their controls, from its saved files.
  Scorer(const Dataset& dataset, const SavedRun& run, const Scoring& scoring, const Machine& machine);

  /// Goes on from scores that were gathered before.
  void restore(Document scores, QueryFiles files) {
    scores_ = std::move(scores);
    files_ = std::move(files);
  }
  /// Returns each task's rankings.
  std::vector<Ranked> score(const ModelSource& model, std::string_view role);

  const std::vector<Task>& tasks() const { return tasks_; }
  const Document& scores() const { return scores_; }
  const QueryFiles& files() const { return files_; }

 private:
  Document describe_task(const ModelSource& model, std::string_view role, const Task& task, const Ranked& ranked) const;
  void add_ranks(const std::string& model, const Task& task, const std::string& condition,
                 const std::vector<Ranking>& rankings);

  const Dataset& dataset_;
  Scoring scoring_;
  const Machine& machine_;
  std::vector<Task> tasks_;
  const SavedRun* run_ = nullptr;
  Document scores_ = Document::array();
  QueryFiles files_;
};

}  // namespace misrank
