#pragma once

#include "misrank/runs/folder/job.h"
#include "misrank/runs/folder/run_folder.h"

namespace misrank {

/// Attacks the first item alone, and hashes the result. The user's own attack is known by this, since any variable in a
/// notebook may change what it does.
std::string rehearse(const Job& job, Machine machine);

/// Crafts and commits the items that `folder` lacks, a batch at a time. Returns the seconds spent loading models.
double craft(const Job& job, const Machine& machine, RunFolder& folder);

}  // namespace misrank
