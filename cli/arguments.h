#pragma once

#include <optional>
#include <string>

#include "misrank/runs/commands.h"

namespace misrank::cli {

struct Arguments {
  std::string command;
  Options options;
  std::string subject;  // what `verify` or `list` is given
  bool json = false;
};

/// Gives nothing after printing the help or the version. Bad usage throws InputError.
std::optional<Arguments> parse_arguments(const std::vector<std::string>& words);

}  // namespace misrank::cli
