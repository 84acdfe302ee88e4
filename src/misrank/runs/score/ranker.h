#pragma once

#include "misrank/runs/encode/encoder.h"
#include "misrank/runs/folder/scoring.h"
#include "misrank/runs/score/conditions.h"

namespace misrank {

/// One of the queries that a report shows.
struct ScoredExample {
  int64_t query = 0;
  std::vector<double> match = {};  // from a matching head: the probability of its pair, clean and attacked
};

/// One model on one task.
struct Ranked {
  std::vector<std::vector<Ranking>> conditions;  // [condition, query]
  std::optional<double> mean_cosine = {};        // between the clean and the attacked queries
  std::optional<float> threshold = {};           // for copy detection
  std::vector<ScoredExample> examples = {};      // if there is a run
};

/// For each task: by embeddings, re-ranked if the model does that, or by its class scores or its entailment head.
std::vector<Ranked> rank_conditions(const ModelSource& model, const Dataset& dataset, const std::vector<Task>& tasks,
                                    const Conditions& conditions, const Scoring& scoring, const Machine& machine);

}  // namespace misrank
