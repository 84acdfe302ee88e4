#include "misrank/kernels/simd/entries.h"
#include "misrank/kernels/simd/vector.h"

namespace misrank::kernels::MISRANK_ISA {
namespace {

/// Calls `work(line, floats, size)` for each stacked line, with zeroed room for it.
template <typename Work>
void for_each_line(const Stacking& stacking, const Work& work) {
  const int64_t size = divide_up(stacking.width, stacking.block) * stacking.depth;
#pragma omp parallel
  {
    const Scratch<float> floats(size);
#pragma omp for
    for (int64_t line = 0; line < stacking.items * divide_up(stacking.height, stacking.block); ++line) {
      std::memset(floats.data(), 0, size * sizeof(float));
      work(line, floats.data(), size);
    }
  }
}

/// Calls `visit` with each pixel's place in the images, and its place in the stacked line.
template <typename Visit>
void for_each_pixel(Stacking stacking, int64_t line, const Visit& visit) {
  const int64_t block = stacking.block;
  const int64_t lines = divide_up(stacking.height, block);
  const int64_t top = line % lines * block;
  for (int64_t channel = 0; channel < stacking.channels; ++channel) {
    for (int64_t v = top; v < smaller(top + block, stacking.height); ++v) {
      const int64_t start = ((line / lines * stacking.channels + channel) * stacking.height + v) * stacking.width;
      for (int64_t phase = 0; phase < block; ++phase) {
        int64_t place = (channel * block + v - top) * block + phase;
        for (int64_t u = phase; u < stacking.width; u += block, place += stacking.depth) visit(start + u, place);
      }
    }
  }
}

}  // namespace

void stack_pixels(const Stacking& stacking, const float* images, void* stacked) {
  for_each_line(stacking, [&](int64_t line, float* floats, int64_t size) {
    for_each_pixel(stacking, line, [=](int64_t pixel, int64_t place) { floats[place] = images[pixel]; });
    Operand* to = static_cast<Operand*>(stacked) + line * size;
    for (int64_t at = 0; at < size; at += lanes) store(to + at, load(floats + at));
  });
}

void unstack_pixels(const Stacking& stacking, const void* stacked, float* images) {
  for_each_line(stacking, [&](int64_t line, float* floats, int64_t size) {
    const Operand* from = static_cast<const Operand*>(stacked) + line * size;
    for (int64_t at = 0; at < size; at += lanes) store(floats + at, load(from + at));
    for_each_pixel(stacking, line, [=](int64_t pixel, int64_t place) { images[pixel] = floats[place]; });
  });
}

}  // namespace misrank::kernels::MISRANK_ISA
