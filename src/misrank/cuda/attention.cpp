// FlashAttention's method (Dao et al., arXiv:2205.14135). The way back is two kernels, one for the queries and one for
// the keys and values, so that no two blocks add to one number.

#include "misrank/cuda/attention.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

namespace misrank::cuda {
namespace {

constexpr int64_t tile = Program::threads / 2;  // rows: 16 for each warp

// A warp holds its own 16 rows in registers, as the tensor cores want them. The rows that they meet pass through shared
// memory a tile at a time.
constexpr const char* pieces = R"cuda(
constexpr int TILE = THREADS / 2, PITCH = HEAD + 8;  // the padding spreads rows over the banks
constexpr float LOG2_E = 1.44269504f;
using Tile = bf16[TILE][PITCH];

// Of a 16 x 16 square, a thread has [j][i] at row `row_of(i)` and column `column_of(j, i)`.
using Square = float[2][4];
using Sums = float[HEAD / 8][4];        // 16 x HEAD, likewise
using Rows = unsigned[HEAD / 16][4];    // 16 x HEAD, in pairs
#define EACH_OF_SQUARE(j, i) UNROLLED for (int j = 0; j < 2; ++j) UNROLLED for (int i = 0; i < 4; ++i)
HELPER int row_of(int i) { return threadIdx.x % 32 / 4 + i / 2 * 8; }
HELPER int column_of(int j, int i) { return 8 * j + threadIdx.x % 4 * 2 + i % 2; }

// One head of one sequence. Rows are counted from its start.
struct Work {
  int64 start;
  int length, first, own;  // the first row of the block, and of the warp
  int width;               // of all heads

  HELPER Work(const int64* starts, int tiles) {
    start = starts[blockIdx.x / tiles];
    length = starts[blockIdx.x / tiles + 1] - start;
    first = blockIdx.x % tiles * TILE;
    own = first + threadIdx.x / 32 * 16;
    width = gridDim.y * HEAD;
  }
  // Where it begins in a tensor that has `parts` for each token.
  HELPER int64 offset(int parts, int part = 0) const { return (start * parts + part) * width + blockIdx.y * HEAD; }
  HELPER int64 statistic(int row) const { return (start + row) * gridDim.y + blockIdx.y; }
  HELPER bool sees(int query, int key) const { return CAUSAL ? key <= query : key < length; }
  HELPER int keys_for(int last_query) const { return CAUSAL ? min(length, last_query + 1) : length; }

  HELPER void load(Rows& rows, const bf16* from, int parts) const {
    UNROLLED for (int k = 0; k < HEAD / 16; ++k) UNROLLED for (int i = 0; i < 4; ++i) {
      const int64 row = own + row_of(i % 2 * 2);
      rows[k][i] = row < length ? *(const unsigned*)(from + row * parts * width + 16 * k + column_of(i / 2, 0)) : 0;
    }
  }
  HELPER void store(bf16* to, int parts, const Sums& sums, float upper, float lower) const {
    UNROLLED for (int j = 0; j < HEAD / 8; ++j) UNROLLED for (int i = 0; i < 4; i += 2) {
      const int64 row = own + row_of(i);
      const float factor = i == 0 ? upper : lower;
      const unsigned pair = pair_of(factor * sums[j][i], factor * sums[j][i + 1]);
      if (row < length) *(unsigned*)(to + row * parts * width + column_of(j, 0)) = pair;
    }
  }
  // Starts to copy a tile, with zeros past the sequence's end.
  HELPER void fetch(Tile& tile, const bf16* from, int parts, int begin) const {
    UNROLLED for (int turn = 0; turn < HEAD / 16; ++turn) {
      const int piece = turn * THREADS + threadIdx.x, row = piece / (HEAD / 8), column = piece % (HEAD / 8) * 8;
      const bool inside = begin + row < length;
      start_copy(&tile[row][column], from + int64(inside ? begin + row : 0) * parts * width + column, inside);
    }
  }
};

HELPER void await_tiles() {
  await_copies();
  __syncthreads();
}

// The dot products of `rows` with 16 rows of a tile.
HELPER void dots(Square& square, const Rows& rows, const Tile& tile, int first) {
  const int lane = threadIdx.x % 32;
  EACH_OF_SQUARE(j, i) square[j][i] = 0;
  UNROLLED for (int k = 0; k < HEAD / 16; ++k) {
    unsigned b[4];
    load_matrices<false>(b, &tile[first + lane % 8 + lane / 16 * 8][16 * k + lane / 8 % 2 * 8]);
    multiply(square[0], rows[k], b[0], b[1]);
    multiply(square[1], rows[k], b[2], b[3]);
  }
}

// Adds 16 rows of a tile, with those weights.
HELPER void mix(Sums& sums, const Square& weights, const Tile& tile, int first) {
  const int lane = threadIdx.x % 32;
  unsigned a[4], b[4];
  UNROLLED for (int i = 0; i < 4; ++i) a[i] = pair_of(weights[i / 2][i % 2 * 2], weights[i / 2][i % 2 * 2 + 1]);
  UNROLLED for (int k = 0; k < HEAD / 16; ++k) {
    load_matrices<true>(b, &tile[first + lane % 16][16 * k + lane / 16 * 8]);
    multiply(sums[2 * k], a, b[0], b[1]);
    multiply(sums[2 * k + 1], a, b[2], b[3]);
  }
}
)cuda";

constexpr const char* kernels = R"cuda(
KERNEL forward(const bf16* qkv, const int64* starts, int tiles, float scale, bf16* mixed, float* log_sums) {
  __shared__ __align__(16) Tile keys, values;
  const Work work(starts, tiles);
  if (work.first >= work.length) return;
  Rows queries;
  work.load(queries, qkv + work.offset(3), 3);
  Sums sums = {};
  float largest[2] = {MINUS_INFINITY, MINUS_INFINITY}, totals[2] = {};
  const int end = work.own < work.length ? work.keys_for(work.own + 15) : 0;

  for (int begin = 0; begin < work.keys_for(work.first + TILE - 1); begin += TILE) {
    __syncthreads();
    work.fetch(keys, qkv + work.offset(3, 1), 3, begin);
    work.fetch(values, qkv + work.offset(3, 2), 3, begin);
    await_tiles();
    if (begin >= end) continue;

    Square scores[TILE / 16];
    float top[2] = {largest[0], largest[1]};
    UNROLLED for (int s = 0; s < TILE / 16; ++s) {
      if (begin + 16 * s >= end) break;
      dots(scores[s], queries, keys, 16 * s);
      EACH_OF_SQUARE(j, i) {
        const bool seen = work.sees(work.own + row_of(i), begin + 16 * s + column_of(j, i));
        scores[s][j][i] = seen ? scores[s][j][i] * (scale * LOG2_E) : MINUS_INFINITY;
        top[i / 2] = fmaxf(top[i / 2], scores[s][j][i]);
      }
    }
    UNROLLED for (int half = 0; half < 2; ++half) {
      UNROLLED for (int step = 1; step < 4; step *= 2) top[half] = fmaxf(top[half], __shfl_xor_sync(~0u, top[half], step));
      const float fading = power_of_2(largest[half] - top[half]);
      largest[half] = top[half];
      totals[half] *= fading;
      UNROLLED for (int j = 0; j < HEAD / 8; ++j) sums[j][2 * half] *= fading, sums[j][2 * half + 1] *= fading;
    }
    UNROLLED for (int s = 0; s < TILE / 16; ++s) {
      if (begin + 16 * s >= end) break;
      EACH_OF_SQUARE(j, i) totals[i / 2] += scores[s][j][i] = power_of_2(scores[s][j][i] - largest[i / 2]);
      mix(sums, scores[s], values, 16 * s);
    }
  }

  UNROLLED for (int half = 0; half < 2; ++half) {
    totals[half] = sum_over<4>(totals[half]);
    const int row = work.own + row_of(2 * half);
    if (row < work.length && threadIdx.x % 4 == 0) log_sums[work.statistic(row)] = largest[half] + log2f(totals[half]);
  }
  work.store(mixed + work.offset(1), 1, sums, 1 / totals[0], 1 / totals[1]);
}

// It also leaves `alongs` for the next kernel: each row of the gradient, times that of `mixed`.
KERNEL queries_backward(const bf16* qkv, const int64* starts, int tiles, float scale, const bf16* gradient,
                        const bf16* mixed, const float* log_sums, float* alongs, bf16* result) {
  __shared__ __align__(16) Tile keys, values;
  const Work work(starts, tiles);
  if (work.first >= work.length) return;
  Rows queries, slopes;
  work.load(queries, mixed + work.offset(1), 1);  // for now
  work.load(slopes, gradient + work.offset(1), 1);
  float along[2] = {}, log_sum[2];
  UNROLLED for (int k = 0; k < HEAD / 16; ++k) UNROLLED for (int i = 0; i < 4; ++i) {
    along[i % 2] += low(queries[k][i]) * low(slopes[k][i]) + high(queries[k][i]) * high(slopes[k][i]);
  }
  work.load(queries, qkv + work.offset(3), 3);
  UNROLLED for (int half = 0; half < 2; ++half) {
    const int row = work.own + row_of(2 * half);
    along[half] = sum_over<4>(along[half]);
    log_sum[half] = row < work.length ? log_sums[work.statistic(row)] : 0;
    if (row < work.length && threadIdx.x % 4 == 0) alongs[work.statistic(row)] = along[half];
  }
  Sums sums = {};
  const int end = work.own < work.length ? work.keys_for(work.own + 15) : 0;

  for (int begin = 0; begin < work.keys_for(work.first + TILE - 1); begin += TILE) {
    __syncthreads();
    work.fetch(keys, qkv + work.offset(3, 1), 3, begin);
    work.fetch(values, qkv + work.offset(3, 2), 3, begin);
    await_tiles();
    UNROLLED for (int s = 0; s < TILE; s += 16) {
      if (begin + s >= end) break;
      Square scores, pulls;
      dots(scores, queries, keys, s);
      dots(pulls, slopes, values, s);
      EACH_OF_SQUARE(j, i) {
        const bool seen = work.sees(work.own + row_of(i), begin + s + column_of(j, i));
        const float weight = seen ? power_of_2(scores[j][i] * (scale * LOG2_E) - log_sum[i / 2]) : 0;
        pulls[j][i] = weight * (pulls[j][i] - along[i / 2]);
      }
      mix(sums, pulls, keys, s);
    }
  }
  work.store(result + work.offset(3), 3, sums, scale, scale);
}

KERNEL keys_backward(const bf16* qkv, const int64* starts, int tiles, float scale, const bf16* gradient,
                     const float* log_sums, const float* alongs, bf16* result) {
  __shared__ __align__(16) Tile queries, slopes;
  __shared__ float2 statistics[TILE];
  const Work work(starts, tiles);
  if (work.first >= work.length) return;
  Rows keys, values;
  work.load(keys, qkv + work.offset(3, 1), 3);
  work.load(values, qkv + work.offset(3, 2), 3);
  Sums key_sums = {}, value_sums = {};
  const int end = work.own < work.length ? work.length : 0;

  for (int begin = CAUSAL ? work.first : 0; begin < work.length; begin += TILE) {
    __syncthreads();
    work.fetch(queries, qkv + work.offset(3), 3, begin);
    work.fetch(slopes, gradient + work.offset(1), 1, begin);
    if (const int row = begin + threadIdx.x; threadIdx.x < TILE) {  // past the end, slopes are zero and add nothing
      statistics[threadIdx.x] =
          row < work.length ? float2{log_sums[work.statistic(row)], alongs[work.statistic(row)]} : float2{0, 0};
    }
    await_tiles();
    UNROLLED for (int s = 0; s < TILE; s += 16) {
      if (begin + s >= end) break;
      Square weights, pulls;
      dots(weights, keys, queries, s);
      dots(pulls, values, slopes, s);
      EACH_OF_SQUARE(j, i) {
        const float2 known = statistics[s + column_of(j, i)];
        const bool seen = !CAUSAL || work.sees(begin + s + column_of(j, i), work.own + row_of(i));
        weights[j][i] = seen ? power_of_2(weights[j][i] * (scale * LOG2_E) - known.x) : 0;
        pulls[j][i] = weights[j][i] * (pulls[j][i] - known.y);
      }
      mix(value_sums, weights, slopes, s);
      mix(key_sums, pulls, queries, s);
    }
  }
  work.store(result + work.offset(3, 1), 3, key_sums, scale, scale);
  work.store(result + work.offset(3, 2), 3, value_sums, 1, 1);
}
)cuda";

}  // namespace

AttentionKernels::AttentionKernels(int64_t heads, int64_t head_width, float scale, bool causal, c10::Device device)
    : heads_(heads),
      scale_(scale),
      program_(fmt::format("#define HEAD {}\n#define CAUSAL {}\n{}{}", head_width, causal, pieces, kernels), device) {}

template <typename... Tensors>
void AttentionKernels::run(const char* kernel, const Input& input, const Tensors&... tensors) const {
  const int64_t tiles = (input.longest + tile - 1) / tile;  // for each sequence
  program_(kernel, {tiles * (input.starts.size(0) - 1), heads_}, input.qkv, input.starts, static_cast<int>(tiles),
           scale_, tensors...);
}

AttentionKernels::Output AttentionKernels::forward(const Input& input) const {
  const at::Tensor& qkv = input.qkv;
  Output output{qkv.new_empty({qkv.size(0), qkv.size(1) / 3}), qkv.new_empty({qkv.size(0), heads_}, at::kFloat)};
  run("forward", input, output.mixed, output.log_sums);
  return output;
}

at::Tensor AttentionKernels::backward(const at::Tensor& gradient, const Input& input, const Output& output) const {
  const at::Tensor alongs = at::empty_like(output.log_sums);
  at::Tensor result = at::empty_like(input.qkv);
  run("queries_backward", input, gradient, output.mixed, output.log_sums, alongs, result);
  run("keys_backward", input, gradient, output.log_sums, alongs, result);
  return result;
}

}  // namespace misrank::cuda
