#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <map>
#include <string>

namespace misrank {

/// Long work that an attack does once, in steps. Whatever one step leaves for the next is in the state, so that a run
/// can save it and go on from there.
struct Preparation {
  using State = std::map<std::string, at::Tensor>;  // floats; a saved one comes back on the CPU

  std::string label;
  int64_t steps = 0;
  std::function<void(int64_t step, State&)> advance;
  std::function<at::Tensor(const State&)> result;

  /// Takes the steps that follow the `done` ones, and shows `keep` the state after each.
  at::Tensor complete(State state = {}, int64_t done = 0,
                      const std::function<void(int64_t done, const State&)>& keep = {}) const;
};

}  // namespace misrank
