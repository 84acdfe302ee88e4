#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "misrank/data/dataset.h"

namespace misrank {

/// Finds what another tool made of a data set's images. Such files keep the end of an image's path, perhaps with
/// another extension, or are numbered by item.
class NameIndex {
 public:
  /// `names` are the other tool's paths.
  NameIndex(const std::vector<fs::path>& names, const Dataset& dataset);

  /// The place in `names` of that item's file. Throws an InputError if that is ambiguous.
  std::optional<size_t> find(int64_t item) const;

  bool numbered() const { return numbered_; }

 private:
  std::vector<fs::path> names_;
  const Dataset& dataset_;
  std::map<std::string, std::vector<size_t>> by_stem_;
  /// For each name: the most parts that any image's path shares with it, and the images that share that many.
  std::vector<std::pair<size_t, std::set<fs::path>>> claims_;
  bool numbered_ = true;
};

}  // namespace misrank
