#pragma once

// The element-wise work that is fused into a product, done while a tile's sums are in the first-level cache.

#include "misrank/kernels/kernels.h"
#include "misrank/kernels/simd/levels.h"
#include "misrank/kernels/simd/tile.h"

namespace misrank::kernels::MISRANK_ISA {

struct Activated {
  Floats value;
  Floats slope;
};

/// x * sigmoid(2u) equals the usual x * (1 + tanh(u)) / 2.
inline Activated gelu_tanh(Floats x) {
  constexpr float linear = 1.5957691216F;
  constexpr float cubic = linear * 0.044715F;
  const Floats square = x * x;
  const Floats sigmoid = 1.0F / (1.0F + exp(-larger(x * (linear + cubic * square), splat(-60))));
  const Floats value = x * sigmoid;
  return {value, sigmoid + value * (1.0F - sigmoid) * (linear + 3 * cubic * square)};
}

/// x * sigmoid(1.702 x), as in OpenAI's CLIP.
inline Activated quick_gelu(Floats x) {
  constexpr float gain = 1.702F;
  const Floats sigmoid = 1.0F / (1.0F + exp(-larger(x * gain, splat(-60))));
  const Floats value = x * sigmoid;
  return {value, sigmoid + value * (1.0F - sigmoid) * gain};
}

/// The normal tail is Abramowitz and Stegun's 26.2.17, good to 8e-8.
inline Activated gelu(Floats x) {
  const Floats density = exp(-0.5F * x * x) * 0.3989422804F;
  const Floats t = 1.0F / (1.0F + 0.2316419F * larger(x, -x));
  const Floats tail =
      density * t * (0.319381530F + t * (-0.356563782F + t * (1.781477937F + t * (-1.821255978F + t * 1.330274429F))));
  const Floats below = x < 0 ? tail : 1.0F - tail;
  return {x * below, below + x * density};
}

/// Where a tile lies in the output.
struct Placement {
  const int64_t* row_offsets;  // in elements
  const Scale* row_scales;     // of an int8 product
  int64_t rows;
  int64_t first_column;
  int64_t columns;
};

template <int Vectors, typename Output>
[[gnu::always_inline]] inline void store_row(Output* to, const Floats (&row)[Vectors]) {
  unrolled<Vectors / 2>([&](int64_t pair) { store(to + 2 * pair * lanes, row[2 * pair], row[2 * pair + 1]); });
  if constexpr (Vectors % 2 == 1) store(to + (Vectors - 1) * lanes, row[Vectors - 1]);
}

template <Activated (*Function)(Floats), int Vectors>
[[gnu::always_inline]] inline void activate_row(Floats (&row)[Vectors], Operand* slope, int64_t at) {
  Floats slopes[Vectors];
  unrolled<Vectors>([&](int64_t v) {
    const Activated activated = Function(row[v]);
    row[v] = activated.value;
    slopes[v] = activated.slope;
  });
  if (slope != nullptr) store_row(slope + at, slopes);
}

/// Each stage takes a whole row of the tile, so that one test serves several vectors.
template <typename Output, int Vectors, bool Gelu>
[[gnu::flatten]] void finish_as(const Product& product, const Placement& tile, const float* sums) {
  // Copies, because the stores below could otherwise alias the fields and force reloads.
  const Epilogue epilogue = product.epilogue;
  const Quantization quantization = product.quantization;
  const Placement place = tile;
  const auto of_columns = [&](const float* values, Floats(&to)[Vectors]) {
    unrolled<Vectors>(
        [&](int64_t v) { to[v] = values == nullptr ? Floats{} : load(values + place.first_column + v * lanes); });
  };
  Floats bias[Vectors];
  Floats scales[Vectors];
  Floats totals[Vectors];
  of_columns(epilogue.bias, bias);
  of_columns(quantization.scales, scales);
  of_columns(quantization.totals, totals);

  for (int64_t i = 0; i < place.rows; ++i, sums += panel_columns) {
    const int64_t at = place.row_offsets[i] + place.first_column;
    const uint64_t bits_at = static_cast<uint64_t>(at) / lanes;
    Floats row[Vectors];
    const auto each = [&](const auto& change) { unrolled<Vectors>([&](int64_t v) { row[v] = change(row[v], v); }); };
    unrolled<Vectors>([&](int64_t v) { row[v] = load(sums + v * lanes); });
    if (quantization.scales != nullptr) {
      const Scale scale = place.row_scales[i];
      each([&](Floats x, int64_t v) { return (x - scale.zero * totals[v]) * scale.step * scales[v] + bias[v]; });
    } else {
      each([&](Floats x, int64_t v) { return x + bias[v]; });
    }
    if (const auto* addend = static_cast<const Output*>(epilogue.addend)) {
      each([&](Floats x, int64_t v) { return x + load(addend + at + v * lanes); });
    }
    if constexpr (Gelu) {
      auto* slope = static_cast<Operand*>(epilogue.slope);
      if (epilogue.activation == Activation::gelu) activate_row<gelu>(row, slope, at);
      if (epilogue.activation == Activation::gelu_tanh) activate_row<gelu_tanh>(row, slope, at);
      if (epilogue.activation == Activation::quick_gelu) activate_row<quick_gelu>(row, slope, at);
    } else if (epilogue.activation == Activation::relu) {
      if (auto* passed = static_cast<LaneMask*>(epilogue.passed)) {
        unrolled<Vectors>([&](int64_t v) { passed[bits_at + v] = positive(row[v]); });
      }
      each([](Floats x, int64_t) { return larger(x, Floats{}); });
    }
    if (const auto* factor = static_cast<const Operand*>(epilogue.factor)) {
      each([&](Floats x, int64_t v) { return x * load(factor + at + v * lanes); });
    }
    if (const auto* gate = static_cast<const LaneMask*>(epilogue.gate)) {
      each([&](Floats x, int64_t v) { return masked(x, gate[bits_at + v]); });
    }
    store_row(static_cast<Output*>(epilogue.output) + at, row);
  }
}

using Finish = void (*)(const Product&, const Placement&, const float* sums);

template <int Vectors = panel_columns / lanes>
Finish finish_for(const Epilogue& epilogue, int64_t columns) {
  if constexpr (Vectors > 1) {
    if (columns < Vectors * lanes) return finish_for<Vectors - 1>(epilogue, columns);
  }
  if (epilogue.activation > Activation::relu) return finish_as<Operand, Vectors, true>;
  return epilogue.float_output ? finish_as<float, Vectors, false> : finish_as<Operand, Vectors, false>;
}

/// Fetches the lines that a tile's epilogue will read and write. They lie too far apart for the CPU to foresee.
inline void prefetch(const Epilogue& epilogue, const Placement& tile) {
  const auto fetch = [&](const void* data, int64_t size) {
    if (data == nullptr) return;
    for (int64_t row = 0; row < tile.rows; ++row) {
      const char* start = static_cast<const char*>(data) + (tile.row_offsets[row] + tile.first_column) * size;
      for (int64_t byte = 0; byte < panel_columns * size; byte += 64) __builtin_prefetch(start + byte);
    }
  };
  if (epilogue.float_output) {
    fetch(epilogue.output, sizeof(float));
    fetch(epilogue.addend, sizeof(float));
  } else {
    fetch(epilogue.output, sizeof(Operand));
    fetch(epilogue.slope, sizeof(Operand));
    fetch(epilogue.factor, sizeof(Operand));
  }
}

}  // namespace misrank::kernels::MISRANK_ISA
