#pragma once

// The data's labels and clean embeddings, as an attack with a ranking objective needs them.

#include "misrank/runs/folder/job.h"
#include "misrank/runs/setup/machine.h"

namespace misrank {

/// Refuses an objective or a task that the job's data and surrogates do not have.
void check_ranking_objective(const Job& job);

/// For each of the job's items. The job outlives the result.
std::function<RankingProblem(int64_t item)> make_ranking_problems(const Job& job, const Machine& machine);

}  // namespace misrank
