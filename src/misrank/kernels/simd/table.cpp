#include "misrank/kernels/simd/entries.h"
#include "misrank/kernels/simd/vector.h"

namespace misrank::kernels::MISRANK_ISA {

const Kernels table{
    .name = MISRANK_ISA_NAME,
    .pack_transposed = pack_transposed,
    .pack = pack,
#ifdef MISRANK_INT8
    .quantize = quantize,
#else
    .quantize = nullptr,
#endif
    .multiply = multiply,
    .normalize = normalize,
    .normalize_backward = normalize_backward,
    .attend = attend,
    .attend_backward = attend_backward,
    .max_pool = max_pool,
    .max_pool_backward = max_pool_backward,
    .stack_pixels = stack_pixels,
    .unstack_pixels = unstack_pixels,
    .rectify = rectify,
    .rectify_backward = rectify_backward,
    .sum_channels = sum_channels,
    .mix_channels = mix_channels,
};

}  // namespace misrank::kernels::MISRANK_ISA
