#pragma once

#include "misrank/runs/commands.h"

namespace misrank::cli {

/// The whole command line, given the words after the program's name. Returns the exit status.
int run_program(const std::vector<std::string>& words, const decltype(Options::find_model)& find_model = {});

}  // namespace misrank::cli
