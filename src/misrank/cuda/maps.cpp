#include "misrank/cuda/maps.h"

#include <ATen/ATen.h>

#include <algorithm>

namespace misrank::cuda {
namespace {

constexpr const char* map_kernel_source = R"cuda(
KERNEL finish(bf16* map, const float* bias, const bf16* addend, int64 count, int64 eights) {
  const int64 place = thread_number();
  if (place >= count) return;
  Eight x = read(map, place) + read(bias, place % eights);
  if (addend) x = x + read(addend, place);
  EACH(i) x.at[i] = x.at[i] < 0 ? 0 : x.at[i];  // which keeps a NaN
  write(map, place, x);
}

// A thread has eight channels of one position.
struct Position {
  int item, y, x, eight;
  HELPER Position(int height, int width, int eights) {
    const unsigned pixel = thread_number() / eights;
    item = pixel / width / height, y = pixel / width % height, x = pixel % width, eight = thread_number() % eights;
  }
  HELPER int64 place(int row, int column, int height, int width, int eights) const {
    return ((int64(item) * height + row) * width + column) * eights + eight;
  }
};

KERNEL max_pool(const bf16* map, bf16* pooled, unsigned long long* winners, int window, int items, int height,
                int width, int rows, int columns, int eights) {
  const Position own(rows, columns, eights);
  if (own.item >= items) return;
  Eight best;
  int winner[8] = {};
  EACH(i) best.at[i] = MINUS_INFINITY;
  UNROLLED for (int tap = 0; tap < 9; ++tap) {
    const int y = 2 * own.y + 2 - window + tap / 3, x = 2 * own.x + 2 - window + tap % 3;
    if (tap / 3 >= window || tap % 3 >= window || y < 0 || x < 0 || y >= height || x >= width) continue;
    const Eight value = read(map, own.place(y, x, height, width, eights));
    EACH(i) if (value.at[i] > best.at[i] || isnan(value.at[i])) best.at[i] = value.at[i], winner[i] = tap;
  }
  unsigned long long bytes = 0;
  EACH(i) bytes |= (unsigned long long)winner[i] << 8 * i;
  const int64 place = own.place(own.y, own.x, rows, columns, eights);
  write(pooled, place, best);
  winners[place] = bytes;
}

KERNEL max_pool_backward(const bf16* gradient, bf16* result, const unsigned long long* winners, int window, int items,
                         int height, int width, int rows, int columns, int eights) {
  const Position own(height, width, eights);
  if (own.item >= items) return;
  Eight sum = {};
  for (int row = own.y / 2; row <= min((own.y + window - 2) / 2, rows - 1); ++row) {
    for (int column = own.x / 2; column <= min((own.x + window - 2) / 2, columns - 1); ++column) {
      const int tap = 3 * (own.y - 2 * row + window - 2) + own.x - 2 * column + window - 2;
      const int64 place = own.place(row, column, rows, columns, eights);
      const Eight slope = read(gradient, place);
      const unsigned long long bytes = winners[place];
      EACH(i) sum.at[i] += (bytes >> 8 * i & 255) == tap ? slope.at[i] : 0;
    }
  }
  write(result, own.place(own.y, own.x, height, width, eights), sum);
}
)cuda";

/// Both pooling kernels, which have a thread for each eight numbers of `to`.
void pool(const Program& run, const char* kernel, const at::Tensor& from, const at::Tensor& to,
          const at::Tensor& winners, int64_t window, std::array<int64_t, 2> extent) {
  const auto small = [](int64_t number) { return static_cast<int>(number); };
  run(kernel, threads_for(to.numel() / 8), from, to, winners, small(window), small(to.size(0)), small(extent[0]),
      small(extent[1]), small(winners.size(1)), small(winners.size(2)), small(to.size(3) / 8));
}

}  // namespace

MapKernels::MapKernels(c10::Device device) : run_(map_kernel_source, device) {}

void MapKernels::finish(const at::Tensor& map, const at::Tensor& bias, const at::Tensor& addend) const {
  TORCH_CHECK(!addend.defined() || addend.sizes() == map.sizes(), "a shortcut does not fit its block");
  const int64_t count = map.numel() / 8;
  run_("finish", threads_for(count), map, bias, addend, count, map.size(3) / 8);
}

MapKernels::Pooled MapKernels::max_pool(const at::Tensor& map, int64_t window) const {
  const auto side = [&](int64_t axis) { return std::max<int64_t>(1, (map.size(axis) + window - 2) / 2); };
  const std::array shape{map.size(0), side(1), side(2), map.size(3)};
  Pooled pooled{map.new_empty(shape), map.new_empty(shape, at::kByte)};
  pool(run_, "max_pool", map, pooled.map, pooled.winners, window, {map.size(1), map.size(2)});
  return pooled;
}

at::Tensor MapKernels::max_pool_backward(const at::Tensor& gradient, const at::Tensor& winners, int64_t window,
                                         std::array<int64_t, 2> extent) const {
  at::Tensor result = gradient.new_empty({gradient.size(0), extent[0], extent[1], gradient.size(3)});
  pool(run_, "max_pool_backward", gradient, result, winners, window, extent);
  return result;
}

}  // namespace misrank::cuda
