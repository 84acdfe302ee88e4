#pragma once

#include "misrank/data/tasks.h"
#include "misrank/runs/folder/saved_run.h"

namespace misrank {

/// The versions of a data set that are scored. Each different image and text has one number, whichever versions have
/// it.
struct Conditions {
  struct Condition {
    std::string name;
    std::vector<int64_t> images;  // a number for every item
    std::vector<int64_t> texts;   // and for every caption

    const std::vector<int64_t>& of(Side side) const { return side == Side::images ? images : texts; }
  };

  /// Places in `all`.
  static constexpr size_t clean = 0;
  static constexpr size_t unperturbed = 1;
  static constexpr size_t attacked = 2;

  /// Without a run there is only "clean", which always comes first.
  Conditions(const Dataset& dataset, const SavedRun* run);

  std::vector<Condition> all;
  std::vector<Item> canvases;         // the run's images, numbered after the data set's items
  std::vector<int64_t> canvas_items;  // the item that each belongs to
  bool native = false;                // whether those are originals, and no model's input
  std::vector<std::string> texts;     // the data set's captions, and then the run's
  int64_t clean_texts = 0;
};

}  // namespace misrank
