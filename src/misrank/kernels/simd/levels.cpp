#include "misrank/kernels/simd/levels.h"

#ifdef MISRANK_INT8

#include "misrank/kernels/simd/bytes.h"
#include "misrank/kernels/simd/entries.h"
#include "misrank/kernels/simd/tile.h"

namespace misrank::kernels::MISRANK_ISA {
namespace {

void butterfly(Floats& a, Floats& b) {
  const Floats sum = a + b;
  b = a - b;
  a = sum;
}

/// The Hadamard transform, which multiplies lengths by 8.
void rotate(Stretch& values) {
  unrolled<6 - lane_bits>([&](int64_t bit) {
    unrolled<stretch_vectors>([&](int64_t v) {
      if ((v >> bit & 1) == 0) butterfly(values[v], values[v | 1 << bit]);
    });
  });
  unrolled<lane_bits>([&](int64_t bit) {
    const Floats signs = (lane_numbers >> bit & 1) == 0 ? splat(1) : splat(-1);
    unrolled<stretch_vectors>([&](int64_t v) { values[v] = values[v] * signs + exchange(values[v], bit); });
  });
}

/// The same transform down `depth` rows, for each lane.
void rotate_rows(Floats* rows, int64_t depth) {
  for (int64_t first = 0; first < depth; first += rotation) {
    for (int64_t apart = 1; apart < rotation; apart *= 2) {
      for (int64_t start = first; start < first + rotation; start += 2 * apart) {
        for (int64_t k = start; k < start + apart; ++k) butterfly(rows[k], rows[k + apart]);
      }
    }
  }
}

/// `room` takes the rotated row.
[[gnu::flatten]] Scale round_rotated(const Operand* row, int64_t depth, const float* balance, float* room,
                                     uint8_t* levels) {
  Bits largest{};
  Stretch values;
  for (int64_t k = 0; k < depth; k += stretch) {
    load_stretch(row + k, depth - k, values);
    unrolled<stretch_vectors>([&](int64_t v) { values[v] *= load(balance + k + v * lanes); });
    rotate(values);
    unrolled<stretch_vectors>([&](int64_t v) {
      largest = largest_magnitude(largest, values[v]);
      store(room + k + v * lanes, values[v]);
    });
  }
  const Scale scale = scale_for({largest_of(largest), true});
  const float inverse = 1 / scale.step;
  for (int64_t k = 0; k < depth; k += stretch) {
    unrolled<stretch_vectors>([&](int64_t v) { values[v] = load(room + k + v * lanes); });
    store_levels(values, inverse, scale.zero, levels + k);
  }
  return scale;
}

/// The value of one level for a vector of columns. With `run` as in `short_run`, the positive levels that meet in a
/// 16-bit sum come to at most 128 once rounded, and so do the negative ones, so no input can overflow it.
Floats step_for(const Floats* rows, int64_t depth, int64_t run) {
  Bits largest{};
  if (run == 0) {
    for (int64_t k = 0; k < depth; ++k) largest = largest_magnitude(largest, rows[k]);
    return larger((Floats)largest, splat(0x1p-100F)) / 127;
  }
  for (int64_t first = 0; first < depth; first += 4 * run) {
    for (int64_t pair = first; pair < first + 4; pair += 2) {
      Floats above{};
      Floats below{};
      for (int64_t k = pair; k < first + 4 * run; k += 4) {
        above += larger(rows[k], Floats{}) + larger(rows[k + 1], Floats{});
        below += larger(-rows[k], Floats{}) + larger(-rows[k + 1], Floats{});
      }
      largest = largest_magnitude(largest_magnitude(largest, above), below);
    }
  }
  return larger((Floats)largest, splat(0x1p-100F)) / static_cast<float>(128 - run);
}

/// Rounds one vector of columns, given as floats, to groups that lie `stride` apart.
void round_columns(const Floats* rows, int64_t depth, int64_t run, Group* levels, int64_t stride, float* scales,
                   float* totals) {
  const Floats step = step_for(rows, depth, run);
  const Floats inverse = 1 / step;
  Bits total{};
  for (int64_t k = 0; k < depth; k += 4, levels += stride) {
    Bits groups{};
    unrolled<4>([&](int64_t byte) {
      const auto level = (Bits)nearest(rows[k + byte] * inverse);
      total += level;
      groups |= (level & 0xff) << (8 * byte);
    });
    std::memcpy(levels, &groups, sizeof groups);
  }
  store(scales, step);
  store(totals, __builtin_convertvector((Integers)total, Floats));
}

}  // namespace

Range range_of(const Operand* values, int64_t count) { return find_range(values, count); }

Scale scale_for(Range range) {
  constexpr uint32_t least = 0x0d800000;  // 2^-100, whose step still has a finite inverse
  const auto largest = __builtin_bit_cast(float, range.largest < least ? least : range.largest);
  return range.negative ? Scale{largest * (1.0F / 127), 128} : Scale{largest * (1.0F / 255), 0};
}

[[gnu::flatten]] void round_to_levels(const Operand* values, int64_t count, Scale scale, uint8_t* levels) {
  const float inverse = 1 / scale.step;
  Stretch some;
  int64_t k = 0;
  for (; k + stretch <= count; k += stretch) {
    unrolled<stretch_vectors>([&](int64_t v) { some[v] = load(values + k + v * lanes); });
    store_levels(some, inverse, scale.zero, levels + k);
  }
  if (k != count) round_part(values + k, count - k, inverse, scale.zero, levels + k);
}

[[gnu::flatten]] void round_rows(const Group* const* rows, int64_t count, int64_t depth, const float* balance,
                                 uint8_t* levels, int64_t stride, Scale* scales) {
  const auto row = [&](int64_t i) { return reinterpret_cast<const Operand*>(rows[i]); };
  if (balance != nullptr) {
    const Scratch<float> room(stride);
    for (int64_t i = 0; i < count; ++i) {
      scales[i] = round_rotated(row(i), depth, balance, room.data(), levels + i * stride);
    }
    return;
  }
  // A few rows' scales come first, so that none waits for the one before.
  for (int64_t first = 0; first < count; first += tile_rows) {
    const int64_t last = smaller(first + tile_rows, count);
    for (int64_t i = first; i < last; ++i) scales[i] = scale_for(range_of(row(i), depth));
    for (int64_t i = first; i < last; ++i) round_to_levels(row(i), depth, scales[i], levels + i * stride);
  }
}

void quantize(const void* packed, int64_t depth, int64_t columns, const Quantization& quantization, void* levels) {
  const float* balance = quantization.balance;
  const int64_t padded = balance == nullptr ? depth : round_up(depth, rotation);
#pragma omp parallel
  {
    const Scratch<float> room(padded * lanes);
    auto* rows = reinterpret_cast<Floats*>(room.data());
#pragma omp for
    for (int64_t column = 0; column < columns; column += lanes) {
      const int64_t first = column / panel_columns * panel_columns;
      const int64_t width = smaller(panel_columns, columns - first);
      const Group* from = as_groups(packed) + first * (depth / group_size) + (column - first);
      for (int64_t k = 0; k < depth; k += group_size, from += width) ungroup(load_as<Bits>(from), rows + k);
      if (balance != nullptr) {
        // Each side's transform multiplies by 8.
        for (int64_t k = 0; k < padded; ++k) rows[k] = k < depth ? rows[k] * (1 / (rotation * balance[k])) : Floats{};
        rotate_rows(rows, padded);
      }
      round_columns(rows, padded, short_run(quantization.coarse),
                    static_cast<Group*>(levels) + first * (padded / 4) + (column - first), width,
                    quantization.scales + column, quantization.totals + column);
    }
  }
}

}  // namespace misrank::kernels::MISRANK_ISA

#endif
