#pragma once

// The tuned forms of layers.h. Each is one autograd function over frozen, packed weights, with input gradients only.

#include <span>

#include "misrank/nn/layers.h"

namespace misrank::nn::tuned {

Layer linear(const Affine& weights, const Execution& execution);
Layer mlp_sublayer(const Sublayer& weights, Activation activation, const Execution& execution);
SequenceLayer attention_sublayer(const Sublayer& weights, int64_t heads, bool causal, const Execution& execution);
Layer conv_blocks(std::span<const ConvBlock> blocks, const Execution& execution);
Layer convolution(const ConvNorm& weights, const Execution& execution);
Layer dense_block(const std::vector<DenseLayer>& layers, const Execution& execution);
Layer rectified_norm(const BatchNorm& norm, const Execution& execution);

/// The one unit for training, which also gives its weights' gradients: a norm by the batch's statistics of a map of
/// the kernels' operands, plus an addend if that is defined, and perhaps a ReLU.
at::Tensor learning_norm(const BatchNorm& norm, const at::Tensor& map, const at::Tensor& addend, bool relu,
                         const kernels::Kernels& kernels);

}  // namespace misrank::nn::tuned
