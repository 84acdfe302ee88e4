#pragma once

// What `attack` and `import` both do, before and after they fill a run.

#include "misrank/runs/folder/job.h"
#include "misrank/runs/folder/run_folder.h"
#include "misrank/runs/setup/machine.h"

namespace misrank {

/// Refuses a target that cannot do the task, or is a surrogate.
void check_targets(const std::vector<ModelSource>& targets, const std::vector<ModelSource>& surrogates,
                   const Dataset& dataset);

/// Whether `out` holds this run, scored on all the targets. Another run there is refused, unless `overwrite`.
bool is_finished(const fs::path& out, const Document& record, const std::vector<ModelSource>& targets, bool overwrite);

/// Scores the run on every model that its stored results do not cover.
Document score_run(const Job& job, const std::vector<ModelSource>& targets, const Machine& machine, RunFolder& folder,
                   double seconds_loading);

}  // namespace misrank
