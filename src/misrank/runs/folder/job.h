#pragma once

#include "misrank/attacks/attack.h"
#include "misrank/data/paraphrases.h"
#include "misrank/load/model_source.h"
#include "misrank/runs/folder/judges.h"
#include "misrank/runs/folder/saved_run.h"
#include "misrank/runs/folder/scoring.h"
#include "misrank/runs/setup/options.h"

namespace misrank {

/// Everything that decides what a run holds.
struct Job {
  /// Chooses the queries.
  Job(const Options& options, Plan attack, const Dataset& data);

  /// An item with its attacked captions, less its hashes.
  SavedItem to_save(int64_t item, std::vector<std::string> captions) const;

  /// What brings an image to the canvas.
  Preprocessing canvas() const {
    return native_side ? Preprocessing::free_size(*native_side) : surrogates.front().preprocessing;
  }

  Plan plan;
  const Dataset& dataset;
  uint64_t seed = 0;
  std::vector<int64_t> items;
  Scoring scoring;
  std::optional<int64_t> native_side;  // for --canvas native, the longest
  std::string rehearsal;               // for the user's own attack, the hash of what it makes of the first item
  Paraphrases paraphrases;
  std::function<at::Tensor(int64_t item)> start;  // as in `Corpus`
  std::vector<ModelSource> surrogates;
  std::optional<ModelSource> masked;  // if the attack asks for one
  std::optional<Judges> judges;       // if words may change
};

}  // namespace misrank
