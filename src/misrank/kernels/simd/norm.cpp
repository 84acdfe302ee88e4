#include "misrank/kernels/simd/entries.h"
#include "misrank/kernels/simd/vector.h"

namespace misrank::kernels::MISRANK_ISA {

void normalize(const float* input, int64_t rows, int64_t width, float epsilon, void* normal, float* scales) {
  const float share = 1.0F / static_cast<float>(width);
#pragma omp parallel for
  for (int64_t row = 0; row < rows; ++row) {
    const float* x = input + row * width;
    Floats sum{};
    for (int64_t i = 0; i < width; i += lanes) sum += load(x + i);
    const float mean = sum_of(sum) * share;
    Floats squares{};
    for (int64_t i = 0; i < width; i += lanes) squares += (load(x + i) - mean) * (load(x + i) - mean);
    const float scale = 1.0F / __builtin_sqrtf(sum_of(squares) * share + epsilon);
    Operand* output = static_cast<Operand*>(normal) + row * width;
    for (int64_t i = 0; i < width; i += lanes) store(output + i, (load(x + i) - mean) * scale);
    scales[row] = scale;
  }
}

void normalize_backward(float* gradient, const void* normal, const float* scales, const float* addend, int64_t rows,
                        int64_t width) {
  const float share = 1.0F / static_cast<float>(width);
#pragma omp parallel for
  for (int64_t row = 0; row < rows; ++row) {
    float* g = gradient + row * width;
    const Operand* n = static_cast<const Operand*>(normal) + row * width;
    Floats sum{};
    Floats aligned{};
    for (int64_t i = 0; i < width; i += lanes) {
      sum += load(g + i);
      aligned += load(g + i) * load(n + i);
    }
    const float mean = sum_of(sum) * share;
    const float along = sum_of(aligned) * share;
    const float scale = scales[row];
    for (int64_t i = 0; i < width; i += lanes) {
      store(g + i, (load(g + i) - mean - load(n + i) * along) * scale + load(addend + row * width + i));
    }
  }
}

}  // namespace misrank::kernels::MISRANK_ISA
