#include "misrank/nn/watch.h"

#include <utility>

namespace misrank::nn {
namespace {

Watch*& current() {
  thread_local Watch* watch = nullptr;
  return watch;
}

}  // namespace

Watch::Watch() : outer_(std::exchange(current(), this)) {}

Watch::~Watch() { current() = outer_; }

std::vector<at::Tensor> Watch::seen(Site site) const {
  std::vector<at::Tensor> tensors;
  for (const auto& [where, tensor] : seen_) {
    if (where == site) tensors.push_back(tensor);
  }
  return tensors;
}

bool Watch::is_on() { return current() != nullptr; }

at::Tensor Watch::show(Site site, at::Tensor tensor) {
  if (is_on()) current()->seen_.emplace_back(site, tensor);
  return tensor;
}

}  // namespace misrank::nn
