#pragma once

#include "misrank/nn/layers.h"

namespace misrank::nn {

/// A sublayer in which every token attends to all the tokens of one other sequence, the memory.
class CrossAttention {
 public:
  /// A memory's keys and values, each [1, heads, tokens, head width]. They serve any number of calls.
  struct Memory {
    at::Tensor keys;
    at::Tensor values;
  };

  /// `keys_and_values` are joined, in that order.
  CrossAttention(const Affine& queries, const Affine& keys_and_values, const Affine& outer, int64_t heads,
                 const Execution& execution);

  /// From float [tokens, memory width].
  Memory remember(const at::Tensor& tokens) const;
  /// Float [rows, width] to [rows, outputs], with no residual.
  at::Tensor operator()(const at::Tensor& rows, const Memory& memory) const;

 private:
  Layer queries_;
  Layer keys_and_values_;
  Layer outer_;
  int64_t heads_;
  c10::ScalarType type_;
};

}  // namespace misrank::nn
