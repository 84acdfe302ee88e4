#pragma once

// Where a command may write.

#include "misrank/data/dataset.h"
#include "misrank/runs/setup/options.h"

namespace misrank {

/// Makes a command's output folder, and returns it.
fs::path create_output(fs::path path);

/// Refuses an --out that would be read back as data, or that holds data which --overwrite could delete.
void check_inputs_survive(const Options& options, const Dataset& dataset);

/// Refuses an --out that is a file already, unless --overwrite is given.
void check_new_file(const Options& options);

/// With only the characters that are safe in a file's name.
std::string plain_name(std::string name);

}  // namespace misrank
