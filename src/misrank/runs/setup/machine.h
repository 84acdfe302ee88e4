#pragma once

#include <ATen/core/Tensor.h>

#include <map>

#include "misrank/nn/execution.h"
#include "misrank/runs/setup/options.h"
#include "misrank/runs/setup/team.h"

namespace misrank {

struct Plan;
struct Preprocessing;

/// How a command uses this machine.
struct Machine {
  /// Also sets the number of threads. Only a command that `crafts` may ask for int8.
  explicit Machine(const Options& options, bool crafts = false);

  /// Refuses a precision that this machine cannot run. `source` says what asked for it.
  void require(nn::Precision precision, std::string_view source) const;

  Document describe() const;
  /// For results: "own" for a model that is not ours to run.
  std::string scoring_precision(const ModelSource& model) const;

  /// Images of that size at a time, and for that attack.
  int64_t batch_for(const Preprocessing& input) const;
  int64_t batch_for(const Plan& plan, const Preprocessing& input) const;

  Team team;
  nn::Execution crafting;  // with `auto`, an attack chooses a precision of its own
  nn::Execution scoring;
  int64_t batch = 0;                // images at a time
  int64_t joint_batch = 0;          // when their captions have gradients too, which takes several times the memory
  int64_t least_pixels = 0;         // in a batch: tiny images go in larger ones
  int64_t most_pixels = INT64_MAX;  // and large images in smaller ones

  /// The clean embeddings of the latest model, which the command's next run would otherwise read or work out again.
  struct Remembered {
    std::string model;
    std::map<std::string, at::Tensor> rows;
  };
  mutable Remembered remembered;
  mutable std::map<std::string, std::string> file_hashes;  // of stored galleries, which each run records
};

}  // namespace misrank
