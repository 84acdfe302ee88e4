#include "misrank/kernels/simd/entries.h"
#include "misrank/kernels/simd/vector.h"

namespace misrank::kernels::MISRANK_ISA {
namespace {

/// The inputs that one output reads along an axis.
struct Span {
  Span(int64_t window, int64_t output, int64_t size)
      : begin(window == 3 && output > 0 ? 2 * output - 1 : 2 * output), end(smaller(2 * output + 2, size)) {}

  int64_t begin;
  int64_t end;
};

/// Names the input (v, u) within the window of the output (i, j), from 1 to 9. Where none is positive, 0 wins.
float place(int64_t v, int64_t u, int64_t i, int64_t j) { return static_cast<float>((v - 2 * i) * 3 + u - 2 * j + 5); }

}  // namespace

void max_pool(const Pooling& pooling, const void* input, void* output, void* winners) {
  const Pooling p = pooling;
#pragma omp parallel for firstprivate(p, input, output, winners)
  for (int64_t line = 0; line < p.items * p.pooled_height; ++line) {
    const int64_t i = line % p.pooled_height;
    const Span rows(p.window, i, p.height);
    const Operand* image =
        static_cast<const Operand*>(input) + line / p.pooled_height * p.height * p.width * p.channels;
    for (int64_t j = 0; j < p.pooled_width; ++j) {
      const Span columns(p.window, j, p.width);
      for (int64_t channel = 0; channel < p.channels; channel += lanes) {
        Floats best{};
        Floats winner{};
        Floats sum{};  // which keeps a NaN
        for (int64_t v = rows.begin; v < rows.end; ++v) {
          Floats name = splat(place(v, columns.begin, i, j));
          for (int64_t u = columns.begin; u < columns.end; ++u, name += 1) {
            const Floats value = load(image + (v * p.width + u) * p.channels + channel);
            winner = value > best ? name : winner;
            best = larger(best, value);
            sum += value;
          }
        }
        const int64_t at = (line * p.pooled_width + j) * p.channels + channel;
        store(static_cast<Operand*>(output) + at, sum >= 0 ? best : sum);
        if (winners != nullptr) store(static_cast<Operand*>(winners) + at, winner);
      }
    }
  }
}

void max_pool_backward(const Pooling& pooling, const void* gradient, const void* winners, void* input_gradient) {
  const Pooling p = pooling;
#pragma omp parallel for firstprivate(p, gradient, winners, input_gradient)
  for (int64_t line = 0; line < p.items * p.height; ++line) {
    const int64_t v = line % p.height;
    const int64_t first_line = line / p.height * p.pooled_height;
    const int64_t rows_end = smaller((v + p.window) / 2, p.pooled_height);
    for (int64_t u = 0; u < p.width; ++u) {
      const int64_t columns_end = smaller((u + p.window) / 2, p.pooled_width);
      for (int64_t channel = 0; channel < p.channels; channel += lanes) {
        Floats sum{};
        for (int64_t i = v / 2; i < rows_end; ++i) {
          for (int64_t j = u / 2; j < columns_end; ++j) {
            const int64_t at = ((first_line + i) * p.pooled_width + j) * p.channels + channel;
            const Floats share = load(static_cast<const Operand*>(gradient) + at);
            sum += load(static_cast<const Operand*>(winners) + at) == place(v, u, i, j) ? share : Floats{};
          }
        }
        store(static_cast<Operand*>(input_gradient) + (line * p.width + u) * p.channels + channel, sum);
      }
    }
  }
}

}  // namespace misrank::kernels::MISRANK_ISA
