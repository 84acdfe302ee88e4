#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

namespace misrank::cli {

struct ConfiguredWords {
  std::vector<std::string> words;
  /// The file's options, if the command line chose among its attacks, so that some of them may do nothing.
  std::set<std::string> optional;
  /// Those that the file repeats, if the runs go to its --out. A part of its sweep then keeps its place there.
  std::set<std::string> swept;
};

/// Adds the options of a --config file that the command line does not give itself. `takes` says whether the command has
/// an option, such as "--eps".
ConfiguredWords with_config(const std::vector<std::string>& words,
                            const std::function<bool(const std::string&)>& takes);

}  // namespace misrank::cli
