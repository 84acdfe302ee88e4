#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

namespace misrank::nn {

/// A copy of a small tensor from the CPU, for which nothing waits until a GPU has finished its queue.
inline at::Tensor send(const at::Tensor& tensor, c10::Device device) {
  return tensor.to(device, /*non_blocking=*/tensor.is_cpu());
}

/// Those rows of a tensor. Their numbers, like all of those below, may be on the CPU wherever the tensor is.
inline at::Tensor select_rows(const at::Tensor& tensor, const at::Tensor& rows) {
  return tensor.index_select(0, send(rows, tensor.device()));
}

/// How the rows of a [tokens, width] tensor divide into sequences. They lie end to end, so no work goes on padding.
class Sequences {
 public:
  Sequences() = default;
  /// `count` sequences of one length.
  Sequences(int64_t count, int64_t length);

  void append(int64_t length);

  int64_t count() const { return std::ssize(starts_) - 1; }
  int64_t length(int64_t sequence) const { return starts_[sequence + 1] - starts_[sequence]; }
  /// Each sequence's first row, and then the number of rows.
  const std::vector<int64_t>& starts() const { return starts_; }
  /// The same, sent only once for all the layers that ask.
  const at::Tensor& starts_on(c10::Device device) const;
  int64_t longest() const { return longest_; }

  /// [count] row numbers.
  at::Tensor first_rows() const;
  at::Tensor last_rows() const;
  /// [tokens]: the sequence that each row is in, and its position there.
  at::Tensor owners() const;
  at::Tensor positions() const;
  /// [tokens, ...] to [count, ...].
  at::Tensor mean(const at::Tensor& rows) const;

 private:
  std::vector<int64_t> starts_{0};
  int64_t longest_ = 0;
  mutable at::Tensor sent_;
};

}  // namespace misrank::nn
