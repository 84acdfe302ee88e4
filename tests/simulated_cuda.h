#pragma once

// What the kernels of src/misrank/cuda need to run as plain C++: CUDA's built-in names, and the instructions that
// prelude.h wraps, as NVIDIA's PTX manual lays out their operands. A block's threads are fibers on one core.

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <vector>

// NOLINTBEGIN: the names are CUDA's
#define KERNEL static void
#define HELPER inline
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))

using std::isnan;
using std::min;

struct float2 {
  float x, y;
};
struct alignas(16) float4 {
  float x, y, z, w;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
static struct {
  unsigned x, y;
} threadIdx, blockIdx, gridDim;

static float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
static float __fdividef(float a, float b) { return a / b; }
#define __expf std::exp
#define rsqrtf(x) (1 / std::sqrt(x))

namespace simulated {

constexpr unsigned block = 128;
static ucontext_t scheduler, fibers[block];

struct Barrier {
  unsigned waiting = 0;
  unsigned round = 0;

  void wait(unsigned count) {
    const unsigned mine = round;
    if (++waiting == count) waiting = 0, ++round;
    while (round == mine) swapcontext(&fibers[threadIdx.x], &scheduler);
  }
};
static Barrier of_block, of_warps[block / 32];

/// What each thread of the warp gave.
template <typename Value>
std::array<Value, 32> gather(const Value& value) {
  static std::array<Value, 32> given[block / 32];
  given[threadIdx.x / 32][threadIdx.x % 32] = value;
  of_warps[threadIdx.x / 32].wait(32);
  const std::array<Value, 32> all = given[threadIdx.x / 32];
  of_warps[threadIdx.x / 32].wait(32);
  return all;
}

static void run_block(const std::function<void()>& kernel) {
  constexpr size_t stack = 1 << 16;
  static std::vector<char> stacks(block * stack);
  static const std::function<void()>* running;
  static std::array<bool, block> done;
  running = &kernel;
  done = {};
  for (unsigned i = 0; i < block; ++i) {
    getcontext(&fibers[i]);
    fibers[i].uc_stack = {.ss_sp = &stacks[i * stack], .ss_flags = 0, .ss_size = stack};
    fibers[i].uc_link = &scheduler;
    makecontext(&fibers[i], [] { (*running)(), done[threadIdx.x] = true; }, 0);
  }
  while (std::ranges::contains(done, false)) {
    for (threadIdx.x = 0; threadIdx.x < block; ++threadIdx.x) {
      if (!done[threadIdx.x]) swapcontext(&scheduler, &fibers[threadIdx.x]);
    }
  }
}

template <typename... Arguments>
void launch(void (*kernel)(Arguments...), unsigned blocks, unsigned layers, void** arguments) {
  const auto call = [&]<size_t... I>(std::index_sequence<I...>) { kernel(*static_cast<Arguments*>(arguments[I])...); };
  gridDim = {blocks, layers};
  for (blockIdx.y = 0; blockIdx.y < layers; ++blockIdx.y) {
    for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
      run_block([&] { call(std::index_sequence_for<Arguments...>()); });
    }
  }
}

}  // namespace simulated

static void __syncthreads() { simulated::of_block.wait(simulated::block); }
static float __shfl_xor_sync(unsigned, float value, int step) {
  return simulated::gather(value)[threadIdx.x % 32 ^ step];
}
// NOLINTEND

inline unsigned pair_of(float low, float high) {
  const auto rounded = [](float value) {
    const auto bits = std::bit_cast<unsigned>(value);
    return std::isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  };
  return rounded(low) | rounded(high) << 16;
}

inline float power_of_2(float x) { return std::exp2(x); }

inline void start_copy(void* to, const void* from, bool real) {
  real ? std::memcpy(to, from, 16) : std::memset(to, 0, 16);
}
inline void await_copies() {}

template <bool Transposed>
void load_matrices(unsigned (&matrices)[4], const unsigned short* row) {
  const auto rows = simulated::gather(row);
  const unsigned group = threadIdx.x % 32 / 4;
  const unsigned first = threadIdx.x % 4 * 2;
  for (unsigned m = 0; m < 4; ++m) {
    const auto at = [&](unsigned i) -> unsigned {
      return Transposed ? rows[8 * m + i][group] : rows[8 * m + group][i];
    };
    matrices[m] = at(first) | at(first + 1) << 16;
  }
}

inline void multiply(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  const auto held = simulated::gather(std::array{a[0], a[1], a[2], a[3], b0, b1});
  for (unsigned i = 0; i < 4; ++i) {
    const unsigned column = threadIdx.x % 4 * 2 + i % 2;
    for (unsigned k = 0; k < 16; ++k) {
      const auto number = [&](unsigned group, unsigned word) {
        return __uint_as_float(held[4 * group + k % 8 / 2][word] >> (k % 2 * 16) << 16);
      };
      sums[i] += number(threadIdx.x % 32 / 4, i / 2 + k / 8 * 2) * number(column, 4 + k / 8);
    }
  }
}
