#pragma once

// The tuned forms of layers.h on a GPU, in bf16. Products are cuBLAS's and cuDNN's, and all that stands between them is
// fused into the kernels of cuda/. Each is one autograd function over frozen weights, with input gradients only.

#include <span>

#include "misrank/nn/layers.h"

namespace misrank::nn::gpu {

Layer mlp_sublayer(const Sublayer& weights, Activation activation);
SequenceLayer attention_sublayer(const Sublayer& weights, int64_t heads, bool causal);
Layer conv_blocks(std::span<const ConvBlock> blocks);

}  // namespace misrank::nn::gpu
