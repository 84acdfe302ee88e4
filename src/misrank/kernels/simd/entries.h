#pragma once

// One instruction set's entries in the table. kernels.h documents them.

#include "misrank/kernels/kernels.h"

namespace misrank::kernels::MISRANK_ISA {

void pack_transposed(const void* matrix, int64_t depth, int64_t columns, void* packed);
void pack(const void* matrix, int64_t depth, int64_t columns, void* packed);
void quantize(const void* packed, int64_t depth, int64_t columns, const Quantization& quantization, void* levels);
void multiply(const Product& product);
void normalize(const float* input, int64_t rows, int64_t width, float epsilon, void* normal, float* scales);
void normalize_backward(float* gradient, const void* normal, const float* scales, const float* addend, int64_t rows,
                        int64_t width);
void attend(const Attention& attention, void* mixed);
void attend_backward(const Attention& attention, const void* mixed_gradient, void* qkv_gradient);
void max_pool(const Pooling& pooling, const void* input, void* output, void* winners);
void max_pool_backward(const Pooling& pooling, const void* gradient, const void* winners, void* input_gradient);
void stack_pixels(const Stacking& stacking, const float* images, void* stacked);
void unstack_pixels(const Stacking& stacking, const void* stacked, float* images);
void rectify(const Rectifier& rectifier, const void* input, void* output);
void rectify_backward(const Rectifier& rectifier, const void* gradient, void* input_gradient);
void sum_channels(const ChannelPair& pair, float* sums);
void mix_channels(const ChannelPair& pair, const float* factors, bool relu, void* output, void* gated);

extern const Kernels table;

}  // namespace misrank::kernels::MISRANK_ISA
