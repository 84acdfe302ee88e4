#pragma once

#include "misrank/load/model_source.h"
#include "misrank/runs/setup/machine.h"

namespace misrank {

/// Long work by a model that scores, in parts that each come to one tensor.
struct Parts {
  std::string what;
  int64_t count = 0;
  std::function<std::string(int64_t part)> key;                  // spells out the part's inputs
  std::function<at::Tensor(int64_t part)> make;                  // does the part
  std::function<void(int64_t part, const at::Tensor&)> restore;  // is given one that was done before
};

/// Shares the parts out, and keeps each in the team's store and in the cache, so that none is done twice. Returns how
/// many rows came from the cache.
int64_t do_parts(const Parts& parts, const ModelSource& model, const Machine& machine);

}  // namespace misrank
