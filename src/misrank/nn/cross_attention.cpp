#include "misrank/nn/cross_attention.h"

#include <ATen/ATen.h>

#include <cmath>

#include "misrank/nn/repeatable.h"
#include "misrank/nn/watch.h"

namespace misrank::nn {

CrossAttention::CrossAttention(const Affine& queries, const Affine& keys_and_values, const Affine& outer, int64_t heads,
                               const Execution& execution)
    : queries_(linear(queries, execution)),
      keys_and_values_(linear(keys_and_values, execution)),
      outer_(linear(outer, execution)),
      heads_(heads),
      type_(execution.operand_type()) {}

CrossAttention::Memory CrossAttention::remember(const at::Tensor& tokens) const {
  const at::Tensor both = keys_and_values_(tokens).reshape({1, tokens.size(0), 2, heads_, -1}).permute({2, 0, 3, 1, 4});
  const at::Tensor packed = both.to(type_).contiguous();
  return {packed[0], packed[1]};
}

at::Tensor CrossAttention::operator()(const at::Tensor& rows, const Memory& memory) const {
  const at::Tensor queries = queries_(rows).to(type_).reshape({1, rows.size(0), heads_, -1}).transpose(1, 2);
  const auto weights = [&] { return (queries.matmul(memory.keys.mT()) / std::sqrt(queries.size(3))).softmax(3); };
  const at::Tensor mixed = Watch::is_on() ? Watch::show(Site::cross_attention, weights()).matmul(memory.values)
                                          : attention(queries, memory.keys, memory.values);
  return outer_(mixed.transpose(1, 2).reshape({rows.size(0), -1}));
}

}  // namespace misrank::nn
