#pragma once

#include "misrank/attacks/attack.h"
#include "misrank/runs/setup/options.h"

namespace misrank {

/// One run of a command.
struct Cell {
  std::string name;  // what sets it apart, such as "attack=sga,eps=4"; empty for a command with one run
  Options options;   // with one value of each option that matters to it, and its own `out`
  Plan plan;
};

/// Every combination of the repeated options. An option is refused only if it would do nothing in all of them.
std::vector<Cell> plan_sweep(const Options& options, bool data_has_captions);

/// Refuses a folder for a sweep that holds other things, and none of a sweep's runs.
void check_sweep_folder(const fs::path& out, bool overwrite);

}  // namespace misrank
