#pragma once

#include "misrank/load/model_source.h"
#include "misrank/runs/folder/saved_run.h"
#include "misrank/runs/setup/machine.h"

namespace misrank {

/// The models that rate attacked captions.
struct Judges {
  explicit Judges(const Options& options);

  /// The results document's "captions".
  Document rate(const std::vector<SavedItem>& items, const Machine& machine) const;

  ModelSource similarity;
  ModelSource fluency;
};

}  // namespace misrank
