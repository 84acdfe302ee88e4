#pragma once

// The steps of rounding to bytes that each instruction set takes in its own way.

#include "misrank/kernels/simd/levels.h"

namespace misrank::kernels::MISRANK_ISA {

/// Values are taken this many at a time. A shorter stretch is still a multiple of the alignment.
constexpr int64_t stretch = rotation;
constexpr int stretch_vectors = stretch / lanes;
using Stretch = Floats[stretch_vectors];

/// The bits of the magnitudes. They compare as the magnitudes do, with NaN above all.
inline Bits largest_magnitude(Bits so_far, Floats values) {
  const Bits magnitude = (Bits)values & 0x7fffffff;
  return magnitude > so_far ? magnitude : so_far;
}

#ifdef __AVX512F__

constexpr int lane_bits = 4;
constexpr Bits lane_numbers{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

inline __m512i nearest(Floats values) { return _mm512_cvtps_epi32(values); }
inline uint32_t largest_of(Bits values) { return _mm512_reduce_max_epu32((__m512i)values); }

/// Exchanges the lanes whose numbers differ in that bit.
inline Floats exchange(Floats values, int64_t bit) {
  return _mm512_permutexvar_ps((__m512i)(lane_numbers ^ 1U << bit), values);
}

/// Bits for the first `count` of 64 elements.
inline uint64_t first_of(int64_t count) { return count >= stretch ? ~uint64_t{0} : (uint64_t{1} << count) - 1; }

/// Past `count` it gives zeros.
inline void load_stretch(const Operand* values, int64_t count, Stretch& to) {
  const uint64_t valid = first_of(count);
  unrolled<4>([&](int64_t v) {
    const __m256i some = _mm256_maskz_loadu_epi16(valid >> (v * lanes), values + v * lanes);
    to[v] = (Floats)((Bits)_mm512_cvtepu16_epi32(some) << 16);
  });
}

/// Each quarter of a vector is packed by itself, so the groups are put back in order afterwards.
inline __m512i to_bytes(const Stretch& values, float inverse, float zero) {
  const auto pair = [&](int first) {
    return _mm512_packs_epi32(nearest(values[first] * inverse + zero), nearest(values[first + 1] * inverse + zero));
  };
  const Bits order{0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
  return _mm512_permutexvar_epi32((__m512i)order, _mm512_packus_epi16(pair(0), pair(2)));
}

inline void store_levels(const Stretch& values, float inverse, float zero, uint8_t* levels) {
  _mm512_storeu_si512(levels, to_bytes(values, inverse, zero));
}

inline void round_part(const Operand* values, int64_t count, float inverse, float zero, uint8_t* levels) {
  Stretch some;
  load_stretch(values, count, some);
  _mm512_mask_storeu_epi8(levels, first_of(count), to_bytes(some, inverse, zero));
}

inline Range find_range(const Operand* values, int64_t count) {
  __m512i largest{};
  __m512i signs{};
  const auto take = [&](__m512i some) {
    signs |= some;
    largest = _mm512_max_epu16(largest, some & _mm512_set1_epi16(0x7fff));
  };
  int64_t k = 0;
  for (; k + 2 * lanes <= count; k += 2 * lanes) take(_mm512_loadu_si512(values + k));
  if (k < count) take(_mm512_maskz_loadu_epi16(first_of(count - k), values + k));
  const __m256i half = _mm256_max_epu16(_mm512_castsi512_si256(largest), _mm512_extracti64x4_epi64(largest, 1));
  const __m128i quarter = _mm_max_epu16(_mm256_castsi256_si128(half), _mm256_extracti128_si256(half, 1));
  const auto complement = static_cast<uint32_t>(_mm_cvtsi128_si32(_mm_minpos_epu16(~quarter)));
  return {~complement << 16, _mm512_movepi16_mask(signs) != 0};
}

/// A vector of groups as one vector of floats for each of their depths.
inline void ungroup(Bits groups, Floats* rows) {
  rows[0] = (Floats)(groups << 16);
  rows[1] = (Floats)(groups & 0xffff0000);
}

#else

constexpr int lane_bits = 3;
constexpr Bits lane_numbers{0, 1, 2, 3, 4, 5, 6, 7};

inline __m256i nearest(Floats values) { return _mm256_cvtps_epi32(values); }

inline Floats exchange(Floats values, int64_t bit) {
  if (bit == 2) return _mm256_permute2f128_ps(values, values, 1);
  return bit == 1 ? _mm256_permute_ps(values, 0b01001110) : _mm256_permute_ps(values, 0b10110001);
}

inline uint32_t largest_of(Bits values) {
  unrolled<lane_bits>([&](int64_t bit) {
    const auto other = (Bits)exchange((Floats)values, bit);
    values = other > values ? other : values;
  });
  return values[0];
}

inline void load_stretch(const Operand* values, int64_t count, Stretch& to) {
  unrolled<stretch_vectors>([&](int64_t v) { to[v] = v * lanes < count ? load(values + v * lanes) : Floats{}; });
}

/// Of four vectors. Each half of a vector is packed by itself, so the groups are put back in order afterwards.
inline __m256i to_bytes(const Floats* values, float inverse, float zero) {
  const auto pair = [&](int first) {
    return _mm256_packs_epi32(nearest(values[first] * inverse + zero), nearest(values[first + 1] * inverse + zero));
  };
  return _mm256_permutevar8x32_epi32(_mm256_packus_epi16(pair(0), pair(2)), (__m256i)Bits{0, 4, 1, 5, 2, 6, 3, 7});
}

inline void store_levels(const Stretch& values, float inverse, float zero, uint8_t* levels) {
  unrolled<2>([&](int64_t half) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(levels) + half, to_bytes(values + 4 * half, inverse, zero));
  });
}

inline void round_part(const Operand* values, int64_t count, float inverse, float zero, uint8_t* levels) {
  for (int64_t k = 0; k < count; k += alignment) {
    const Floats some[4] = {load(values + k), load(values + k + lanes)};
    _mm_storeu_si128(reinterpret_cast<__m128i*>(levels + k), _mm256_castsi256_si128(to_bytes(some, inverse, zero)));
  }
}

inline Range find_range(const Operand* values, int64_t count) {
  Bits largest{};
  Bits signs{};
  for (int64_t k = 0; k < count; k += lanes) {
    signs |= (Bits)load(values + k);
    largest = largest_magnitude(largest, load(values + k));
  }
  return {largest_of(largest), _mm256_movemask_ps((Floats)signs) != 0};
}

inline void ungroup(Bits groups, Floats* rows) { rows[0] = (Floats)groups; }

#endif

}  // namespace misrank::kernels::MISRANK_ISA
