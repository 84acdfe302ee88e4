#include "misrank/nn/sequences.h"

#include <ATen/ATen.h>

#include <algorithm>

namespace misrank::nn {

Sequences::Sequences(int64_t count, int64_t length) {
  for (int64_t i = 0; i < count; ++i) append(length);
}

void Sequences::append(int64_t length) {
  starts_.push_back(starts_.back() + length);
  longest_ = std::max(longest_, length);
  sent_.reset();
}

const at::Tensor& Sequences::starts_on(c10::Device device) const {
  if (!sent_.defined() || sent_.device() != device) sent_ = send(at::tensor(starts_), device);
  return sent_;
}

at::Tensor Sequences::first_rows() const { return at::tensor(starts_).slice(0, 0, -1); }

at::Tensor Sequences::last_rows() const { return at::tensor(starts_).slice(0, 1) - 1; }

at::Tensor Sequences::owners() const { return at::repeat_interleave(at::tensor(starts_).diff()); }

at::Tensor Sequences::positions() const { return at::arange(starts_.back()) - first_rows().index_select(0, owners()); }

at::Tensor Sequences::mean(const at::Tensor& rows) const {
  std::vector<int64_t> lengths(count());
  for (int64_t i = 0; i < count(); ++i) lengths[i] = length(i);
  auto parts = rows.split_with_sizes(lengths);
  for (at::Tensor& part : parts) part = part.mean(0);
  return at::stack(parts);
}

}  // namespace misrank::nn
