#include "misrank/cuda/rows.h"

#include <ATen/ATen.h>

namespace misrank::cuda {
namespace {

constexpr int64_t warp = 32;

constexpr const char* row_kernel_source = R"cuda(
// A warp takes a row of `eights`, and finds it in the cache when it reads it again.
#define OWN_PLACES(place) \
  _Pragma("unroll 4") for (int64 place = row * eights + threadIdx.x % 32; place < (row + 1) * eights; place += 32)

KERNEL normalize(const float* __restrict__ stream, bf16* __restrict__ normal, float* scales, int64 rows, int64 eights,
                 float epsilon) {
  const int64 row = thread_number() / 32;
  if (row >= rows) return;
  float sum = 0, squares = 0;
  OWN_PLACES(place) {
    const Eight x = read(stream, place);
    EACH(i) sum += x.at[i];
  }
  const float mean = sum_over<32>(sum) / (8 * eights);
  OWN_PLACES(place) {
    const Eight x = read(stream, place);
    EACH(i) squares += (x.at[i] - mean) * (x.at[i] - mean);
  }
  const float scale = rsqrtf(sum_over<32>(squares) / (8 * eights) + epsilon);
  OWN_PLACES(place) {
    Eight x = read(stream, place);
    EACH(i) x.at[i] = (x.at[i] - mean) * scale;
    write(normal, place, x);
  }
  if (threadIdx.x % 32 == 0) scales[row] = scale;
}

KERNEL normalize_backward(const bf16* __restrict__ gradient, const bf16* __restrict__ normal, const float* scales,
                          const float* __restrict__ residual, float* __restrict__ result, int64 rows, int64 eights) {
  const int64 row = thread_number() / 32;
  if (row >= rows) return;
  float sum = 0, dot = 0;
  OWN_PLACES(place) {
    const Eight g = read(gradient, place), x = read(normal, place);
    EACH(i) sum += g.at[i], dot += g.at[i] * x.at[i];
  }
  const float mean = sum_over<32>(sum) / (8 * eights), along = sum_over<32>(dot) / (8 * eights), scale = scales[row];
  OWN_PLACES(place) {
    const Eight g = read(gradient, place), x = read(normal, place);
    Eight total = read(residual, place);
    EACH(i) total.at[i] += (g.at[i] - mean - along * x.at[i]) * scale;
    write(result, place, total);
  }
}

KERNEL add(const float* stream, const bf16* product, const float* bias, float* result, int64 count, int64 eights) {
  const int64 place = thread_number();
  if (place >= count) return;
  const Eight sum = read(stream, place) + read(product, place);
  write(result, place, bias ? sum + read(bias, place % eights) : sum);
}

// Each GELU is x times a gate. This gives the gate, and its derivative.
enum { GELU = 2, GELU_TANH, QUICK_GELU };
HELPER float2 gate(float x, int kind) {
  if (kind == GELU) return {0.5f + 0.5f * erff(0.70710678f * x), 0.39894228f * __expf(-0.5f * x * x)};
  const float linear = kind == GELU_TANH ? 1.59576912f : 1.702f, cubic = kind == GELU_TANH ? 0.07135482f : 0;
  const float sigmoid = __fdividef(1, 1 + __expf(-x * (linear + cubic * x * x)));
  return {sigmoid, sigmoid * (1 - sigmoid) * (linear + 3 * cubic * x * x)};
}

KERNEL activate(const bf16* product, const float* bias, bf16* result, int64 count, int64 eights, int kind) {
  const int64 place = thread_number();
  if (place >= count) return;
  Eight x = read(product, place) + read(bias, place % eights);
  EACH(i) x.at[i] *= gate(x.at[i], kind).x;
  write(result, place, x);
}

KERNEL activate_backward(bf16* gradient, const bf16* product, const float* bias, int64 count, int64 eights, int kind) {
  const int64 place = thread_number();
  if (place >= count) return;
  const Eight x = read(product, place) + read(bias, place % eights);
  Eight g = read(gradient, place);
  EACH(i) {
    const float2 open = gate(x.at[i], kind);
    g.at[i] *= open.x + x.at[i] * open.y;
  }
  write(gradient, place, g);
}
)cuda";

static_assert(static_cast<int>(kernels::Activation::gelu) == 2 && static_cast<int>(kernels::Activation::gelu_tanh) == 3,
              "the kernels' numbers");

}  // namespace

RowKernels::RowKernels(c10::Device device) : run_(row_kernel_source, device) {}

RowKernels::Normal RowKernels::normalize(const at::Tensor& stream, float epsilon) const {
  const int64_t rows = stream.size(0);
  Normal normal{at::empty_like(stream, at::kBFloat16), stream.new_empty({rows})};
  run_("normalize", threads_for(warp * rows), stream, normal.rows, normal.scales, rows, stream.size(1) / 8, epsilon);
  return normal;
}

at::Tensor RowKernels::normalize_backward(const at::Tensor& gradient, const Normal& normal,
                                          const at::Tensor& residual) const {
  const int64_t rows = gradient.size(0);
  at::Tensor result = at::empty_like(residual);
  run_("normalize_backward", threads_for(warp * rows), gradient, normal.rows, normal.scales, residual, result, rows,
       gradient.size(1) / 8);
  return result;
}

at::Tensor RowKernels::add(const at::Tensor& stream, const at::Tensor& product, const at::Tensor& bias) const {
  const int64_t count = stream.numel() / 8;
  at::Tensor result = at::empty_like(stream);
  run_("add", threads_for(count), stream, product, bias, result, count, stream.size(1) / 8);
  return result;
}

at::Tensor RowKernels::activate(const at::Tensor& product, const at::Tensor& bias,
                                kernels::Activation activation) const {
  const int64_t count = product.numel() / 8;
  at::Tensor result = at::empty_like(product);
  run_("activate", threads_for(count), product, bias, result, count, product.size(1) / 8, static_cast<int>(activation));
  return result;
}

void RowKernels::activate_backward(const at::Tensor& gradient, const at::Tensor& product, const at::Tensor& bias,
                                   kernels::Activation activation) const {
  const int64_t count = product.numel() / 8;
  run_("activate_backward", threads_for(count), gradient, product, bias, count, product.size(1) / 8,
       static_cast<int>(activation));
}

}  // namespace misrank::cuda
