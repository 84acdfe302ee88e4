#pragma once

// The layers that architectures are written in. Each function gives the tuned form of its layer where the execution
// and the sizes allow it, and otherwise the plain form: ordinary ATen code, which is the reference.

#include <functional>

#include "misrank/nn/execution.h"
#include "misrank/nn/sequences.h"
#include "misrank/nn/weights.h"

namespace misrank::nn {

using Layer = std::function<at::Tensor(const at::Tensor&)>;
using SequenceLayer = std::function<at::Tensor(const at::Tensor&, const Sequences&)>;

/// Float [rows, inputs] to float [rows, outputs]. It is never int8: it meets pixels, logits and probabilities.
Layer linear(const Affine& weights, const Execution& execution);

/// The two sublayers map float [tokens, width] to the same. Attention's inner weights are query, key and value, joined.
Layer mlp_sublayer(const Sublayer& weights, Activation activation, const Execution& execution);
SequenceLayer attention_sublayer(const Sublayer& weights, int64_t heads, bool causal, const Execution& execution);

/// Blocks in series, on [items, channels, height, width]. The result has the last one's operand type.
Layer conv_blocks(const std::vector<ConvBlock>& blocks, const Execution& execution);
/// The same for one convolution, with no ReLU.
Layer convolution(const ConvNorm& conv, const Execution& execution);
/// The same for a DenseNet's block.
Layer dense_block(const std::vector<DenseLayer>& layers, const Execution& execution);
/// Over the second dimension.
Layer batch_norm(const BatchNorm& norm, const Execution& execution);
/// That and a ReLU, on a map.
Layer rectified_norm(const BatchNorm& norm, const Execution& execution);
/// 2 x 2, or less where a sliver of an image has left a map only one position high or wide.
std::array<int64_t, 2> pooling_window(const at::Tensor& map);

Layer series(std::vector<Layer> layers);

at::Tensor activate(const at::Tensor& input, Activation activation);

/// A table of token vectors.
class Embedding {
 public:
  Embedding(at::Tensor table, const Execution& execution) : table_(std::move(table)), execution_(execution) {}

  /// [tokens] ids to [tokens, width].
  at::Tensor operator()(const at::Tensor& ids) const { return select_rows(table_, ids); }
  /// The layer that turns weights over the given tokens, [rows, ids], into their mixtures, [rows, width].
  Layer mixer(const at::Tensor& ids) const { return linear({(*this)(ids).t()}, execution_); }

 private:
  at::Tensor table_;
  Execution execution_;
};

}  // namespace misrank::nn
