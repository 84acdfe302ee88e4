#pragma once

// Rounding operands to the bytes that an int8 product reads. Only builds with MISRANK_INT8 define these functions.

#include "misrank/kernels/kernels.h"
#include "misrank/kernels/simd/vector.h"

namespace misrank::kernels::MISRANK_ISA {

/// Constantly false in the other builds, which so never call what they lack.
[[gnu::always_inline]] inline bool is_int8([[maybe_unused]] const Product& product) {
#ifdef MISRANK_INT8
  return product.quantization.scales != nullptr;
#else
  return false;
#endif
}

/// A level stands for (level - zero) * step.
struct Scale {
  float step;  // NaN if any value was
  float zero;  // 0 or 128
};

/// Of some values. Those of several parts join by OR and by maximum, so the result does not depend on the parts.
struct Range {
  uint32_t largest;  // the bits of the largest magnitude, as a float
  bool negative;
};

Range range_of(const Operand* values, int64_t count);
Scale scale_for(Range range);
void round_to_levels(const Operand* values, int64_t count, Scale scale, uint8_t* levels);

/// Rounds each row by a scale of its own, to `stride` bytes. See `Quantization` for the balance, which may be null.
void round_rows(const Group* const* rows, int64_t count, int64_t depth, const float* balance, uint8_t* levels,
                int64_t stride, Scale* scales);

}  // namespace misrank::kernels::MISRANK_ISA
