#include "misrank/kernels/simd/tile.h"

namespace misrank::kernels::MISRANK_ISA {
namespace {

struct OfOperands {
  using Sums = Floats;
  static Floats add(Floats sums, Bits left, Bits right) { return add_products(sums, left, right); }
};

#ifdef __AVX512BF16__
struct OfBytes {
  using Sums = Integers;
  static Integers add(Integers sums, Bits left, Bits right) {
    return (Integers)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)left, (__m512i)right);
  }
};
#endif

template <typename Sums, int Vectors>
[[gnu::always_inline]] inline void store_sums(const Sums (&sums)[tile_rows][Vectors], float* output, int64_t stride) {
  unrolled<tile_rows>([&](int64_t row) {
    unrolled<Vectors>(
        [&](int64_t v) { store(output + row * stride + v * lanes, __builtin_convertvector(sums[row][v], Floats)); });
  });
}

template <typename Arithmetic, int Vectors>
[[gnu::flatten]] void multiply_vectors(const Tile& tile, float* output, int64_t stride) {
  typename Arithmetic::Sums sums[tile_rows][Vectors] = {};
  const Group* panel = tile.panel;
  const char* upcoming = static_cast<const char*>(tile.upcoming == nullptr ? panel : tile.upcoming);
  const int64_t step = tile.step;
  const int64_t upcoming_step = tile.upcoming_step;
  const int64_t end = tile.groups * step;
  for (int64_t tap = 0; tap < tile.taps; ++tap) {
    const Group* rows[tile_rows];
    unrolled<tile_rows>([&](int64_t row) { rows[row] = tile.rows[tap * tile_rows + row]; });
    for (int64_t k = 0; k < end; k += step, panel += Vectors * lanes, upcoming += upcoming_step) {
      __builtin_prefetch(upcoming, 0, 2);
      Bits right[Vectors];
      unrolled<Vectors>([&](int64_t v) { right[v] = load_as<Bits>(panel + v * lanes); });
      unrolled<tile_rows>([&](int64_t row) {
        const Bits left = Bits{} + rows[row][k];
        unrolled<Vectors>([&](int64_t v) { sums[row][v] = Arithmetic::add(sums[row][v], left, right[v]); });
      });
    }
  }
  store_sums(sums, output, stride);
}

template <typename Arithmetic, int Vectors = panel_columns / lanes>
void multiply_at_most(const Tile& tile, float* sums, int64_t stride) {
  if constexpr (Vectors > 1) {
    if (tile.columns < Vectors * lanes) {
      multiply_at_most<Arithmetic, Vectors - 1>(tile, sums, stride);
      return;
    }
  }
  multiply_vectors<Arithmetic, Vectors>(tile, sums, stride);
}

#ifndef __AVX512F__
using Shorts = int16_t __attribute__((vector_size(32)));

/// Stops the compiler from reordering the sums, which would take more registers than there are.
template <typename Vector>
[[gnu::always_inline]] inline Vector in_order(Vector values) {
  asm volatile("" : "+x"(values));
  return values;
}

/// A panel is always whole here, and its step is 1.
template <int Run>
[[gnu::flatten]] void multiply_short_runs(const Tile& tile, float* output, int64_t stride) {
  constexpr int vectors = panel_columns / lanes;
  Integers sums[tile_rows][vectors] = {};
  const Group* panel = tile.panel;
  const char* upcoming = static_cast<const char*>(tile.upcoming == nullptr ? panel : tile.upcoming);
  const int64_t upcoming_step = Run * tile.upcoming_step;
  const int64_t end = tile.groups;
  for (int64_t tap = 0; tap < tile.taps; ++tap) {
    const Group* rows[tile_rows];
    unrolled<tile_rows>([&](int64_t row) { rows[row] = tile.rows[tap * tile_rows + row]; });
    for (int64_t k = 0; k < end; k += Run, panel += Run * panel_columns, upcoming += upcoming_step) {
      __builtin_prefetch(upcoming, 0, 2);
      Shorts shorts[tile_rows][vectors] = {};
      unrolled<Run>([&](int64_t i) {
        __m256i right[vectors];
        unrolled<vectors>([&](int64_t v) { right[v] = load_as<__m256i>(panel + i * panel_columns + v * lanes); });
        unrolled<tile_rows>([&](int64_t row) {
          const auto left = (__m256i)_mm256_broadcast_ss(reinterpret_cast<const float*>(rows[row] + k + i));
          unrolled<vectors>([&](int64_t v) {
            auto run = (Shorts)_mm256_maddubs_epi16(left, right[v]);
            if (i > 0) run += shorts[row][v];
            if (i + 1 < Run) {
              shorts[row][v] = in_order(run);
            } else {
              sums[row][v] = in_order(sums[row][v] + (Integers)_mm256_madd_epi16((__m256i)run, _mm256_set1_epi16(1)));
            }
          });
        });
      });
    }
  }
  store_sums(sums, output, stride);
}
#endif

/// Transposes a square of groups: each round interleaves the first half of the rows with the second.
[[gnu::always_inline]] inline void transpose(Bits (&rows)[lanes]) {
  unrolled<lanes == 16 ? 4 : 3>([&](int64_t) {
    Bits mixed[lanes];
    unrolled<lanes / 2>([&](int64_t i) {
      const Bits a = rows[i];
      const Bits b = rows[i + lanes / 2];
#ifdef __AVX512F__
      mixed[2 * i] = __builtin_shufflevector(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
      mixed[2 * i + 1] = __builtin_shufflevector(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
#else
      mixed[2 * i] = __builtin_shufflevector(a, b, 0, 8, 1, 9, 2, 10, 3, 11);
      mixed[2 * i + 1] = __builtin_shufflevector(a, b, 4, 12, 5, 13, 6, 14, 7, 15);
#endif
    });
    unrolled<lanes>([&](int64_t i) { rows[i] = mixed[i]; });
  });
}

}  // namespace

void multiply_tile(const Tile& tile, float* sums, int64_t stride) { multiply_at_most<OfOperands>(tile, sums, stride); }

#ifdef __AVX512BF16__
void multiply_int8_tile(const Tile& tile, bool /*coarse*/, float* sums, int64_t stride) {
  multiply_at_most<OfBytes>(tile, sums, stride);
}
#elif defined(MISRANK_INT8)
void multiply_int8_tile(const Tile& tile, bool coarse, float* sums, int64_t stride) {
  (coarse ? multiply_short_runs<short_run(true)> : multiply_short_runs<short_run(false)>)(tile, sums, stride);
}
#endif

[[gnu::flatten]] void pack_panel_transposed(const Operand* matrix, int64_t stride, int64_t groups, int64_t columns,
                                            int64_t valid_columns, Group* panel) {
  const int64_t whole = groups / lanes * lanes;
  for (int64_t column = 0; column < columns; column += lanes) {
    const auto row = [&](int64_t i) { return as_groups(matrix + (column + i) * stride); };
    const int64_t valid = valid_columns - column;
    for (int64_t k = 0; k < whole; k += lanes) {
      Bits square[lanes];
      unrolled<lanes>([&](int64_t i) { square[i] = i < valid ? load_as<Bits>(row(i) + k) : Bits{}; });
      transpose(square);
      unrolled<lanes>([&](int64_t i) { std::memcpy(panel + (k + i) * columns + column, &square[i], sizeof(Bits)); });
    }
    for (int64_t k = whole; k < groups; ++k) {
      for (int64_t i = 0; i < lanes; ++i) panel[k * columns + column + i] = i < valid ? row(i)[k] : 0;
    }
  }
}

void group_rows(const Operand* matrix, int64_t stride, int64_t depth, int64_t columns, Group* grouped) {
  for (int64_t k = 0; k < depth; k += group_size) {
    for (int64_t column = 0; column < columns; column += lanes, grouped += lanes) {
      const Operand* row = matrix + k * stride + column;
      const Bits groups = groups_of(row, k + 1 < depth ? row + stride : nullptr);
      std::memcpy(grouped, &groups, sizeof groups);
    }
  }
}

}  // namespace misrank::kernels::MISRANK_ISA
