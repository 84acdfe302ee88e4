#pragma once

// Vector types for the instruction set being compiled. Each build of this folder has its own namespace, MISRANK_ISA,
// and uses no library templates, so that the linker cannot swap one build's code for another's.

#include <immintrin.h>

#include <cstdint>
#include <cstring>
#include <new>

namespace misrank::kernels::MISRANK_ISA {

#ifdef __AVX512F__
constexpr int64_t lanes = 16;
#else
constexpr int64_t lanes = 8;
#endif

// Of the AVX-512 builds, only the one with VNNI has int8 products.
#if defined(__AVX512VNNI__) || !defined(__AVX512F__)
#define MISRANK_INT8
#endif

using Floats = float __attribute__((vector_size(lanes * 4)));
using Integers = int32_t __attribute__((vector_size(lanes * 4)));
using Bits = uint32_t __attribute__((vector_size(lanes * 4)));

/// The operands that one lane multiplies at once: one float, or two bfloat16 or four int8 from neighbouring depths.
using Group = uint32_t;

inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
inline int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
inline int64_t round_up(int64_t a, int64_t b) { return divide_up(a, b) * b; }

inline Floats splat(float value) { return value - Floats{}; }
inline Floats larger(Floats a, Floats b) { return a < b ? b : a; }  // keeps a NaN in `a`

template <typename Vector>
Vector load_as(const void* from) {
  Vector vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

inline Floats load(const float* from) { return load_as<Floats>(from); }
inline void store(float* to, Floats values) { std::memcpy(to, &values, sizeof values); }
inline void store(float* to, Floats first, Floats second) {
  store(to, first);
  store(to + lanes, second);
}

/// Calls `work(i)` for each i below `Count`, unrolled so that arrays of vectors stay in registers.
template <int Count, typename Work>
[[gnu::always_inline]] inline void unrolled(const Work& work) {
  if constexpr (Count > 0) {
    unrolled<Count - 1>(work);
    work(int64_t{Count - 1});
  }
}

#ifdef __AVX512BF16__

using Operand = uint16_t;

inline Bits widen(const Operand* from) { return (Bits)_mm512_cvtepu16_epi32(load_as<__m256i>(from)); }
inline Floats load(const Operand* from) { return (Floats)(widen(from) << 16); }
inline void store(Operand* to, Floats values) {
  const __m256bh rounded = _mm512_cvtneps_pbh(values);
  std::memcpy(to, &rounded, sizeof rounded);
}
inline void store(Operand* to, Floats first, Floats second) {
  const __m512bh rounded = _mm512_cvtne2ps_pbh(second, first);
  std::memcpy(to, &rounded, sizeof rounded);
}
inline Floats add_products(Floats sums, Bits a, Bits b) { return _mm512_dpbf16_ps(sums, (__m512bh)a, (__m512bh)b); }
/// Groups of one row and the next, which is null past the end of a matrix.
inline Bits groups_of(const Operand* row, const Operand* next) {
  return next == nullptr ? widen(row) : widen(row) | widen(next) << 16;
}

#else

using Operand = float;

inline Floats add_products(Floats sums, Bits a, Bits b) { return sums + (Floats)a * (Floats)b; }
inline Bits groups_of(const Operand* row, const Operand* /*next*/) { return load_as<Bits>(row); }

#endif

constexpr int64_t group_size = sizeof(Group) / sizeof(Operand);

inline const Group* as_groups(const void* operands) { return static_cast<const Group*>(operands); }

// A LaneMask has one bit for each lane.
#ifdef __AVX512F__
using LaneMask = uint16_t;
inline LaneMask positive(Floats values) { return _mm512_cmp_ps_mask(values, Floats{}, _CMP_GT_OQ); }
inline Floats masked(Floats values, LaneMask mask) { return _mm512_maskz_mov_ps(mask, values); }
inline float sum_of(Floats values) { return _mm512_reduce_add_ps(values); }
inline float largest_of(Floats values) { return _mm512_reduce_max_ps(values); }
#else
using LaneMask = uint8_t;
inline LaneMask positive(Floats values) { return _mm256_movemask_ps((Floats)(values > 0)); }
inline Floats masked(Floats values, LaneMask mask) {
  return (Bits{1, 2, 4, 8, 16, 32, 64, 128} & mask) != 0 ? values : Floats{};
}
inline float sum_of(Floats v) { return ((v[0] + v[4]) + (v[1] + v[5])) + ((v[2] + v[6]) + (v[3] + v[7])); }
inline float largest_of(Floats values) {
  float largest = values[0];
  for (int lane = 1; lane < lanes; ++lane) largest = values[lane] > largest ? values[lane] : largest;
  return largest;
}
#endif

/// e^x for x up to 88, to about 2e-7. It is zero below -87, so that no denormal is made.
inline Floats exp(Floats x) {
  constexpr float shifter = 0x1.8p23F;  // adding it leaves the nearest integer in the low bits
  const Floats shifted = x * 1.44269504F + shifter;
  const Floats power = shifted - shifter;
  const Floats r = x - power * 0.693359375F + power * 2.12194440e-4F;
  const Floats series =
      1.0F + r * (0.9999997F + r * (0.4999915F + r * (0.16667652F + r * (0.04189782F + r * 0.00828929F))));
  const auto scale = (Floats)(((Bits)shifted + 127) << 23);
  return x < -87.0F ? Floats{} : series * scale;
}

/// Uninitialised memory for one thread, aligned to a cache line.
template <typename T>
class Scratch {
 public:
  explicit Scratch(int64_t count) : data_(static_cast<T*>(::operator new(count * sizeof(T), line))) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { ::operator delete(static_cast<void*>(data_), line); }

  T* operator+(int64_t offset) const { return data_ + offset; }
  T* data() const { return data_; }

 private:
  static constexpr std::align_val_t line{64};
  T* data_;
};

}  // namespace misrank::kernels::MISRANK_ISA
