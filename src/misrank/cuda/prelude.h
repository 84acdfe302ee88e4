#pragma once

namespace misrank::cuda {

/// What every program begins with. There are no headers at run time, so a bf16 number is its bits.
constexpr const char* prelude = R"cuda(
#define UNROLLED _Pragma("unroll")
#define MINUS_INFINITY __uint_as_float(0xff800000)

using bf16 = unsigned short;
using int64 = long long;

// Single instructions. tests/simulated_cuda.h has them for a CPU.
#ifdef __CUDACC_RTC__
#define KERNEL extern "C" __global__ __launch_bounds__(THREADS) void
#define HELPER __device__ __forceinline__

HELPER unsigned pair_of(float low, float high) {
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

HELPER float power_of_2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Of 16 bytes to shared memory, which are zeros unless `real`.
HELPER void start_copy(void* to, const void* from, bool real) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :: "r"(unsigned(__cvta_generic_to_shared(to))), "l"(from), "r"(real ? 16 : 0) : "memory");
}
HELPER void await_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Four of 8 x 8, from shared memory. Each thread of the warp names one row.
template <bool TRANSPOSED>
HELPER void load_matrices(unsigned (&m)[4], const bf16* row) {
#define LOAD(how)                                                                     \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0,%1,%2,%3}, [%4];" \
               : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3]) : "r"(unsigned(__cvta_generic_to_shared(row))) : "memory")
  if (TRANSPOSED) LOAD(".trans"); else LOAD("");
}

// Adds the product of a warp's 16 x 16 and 16 x 8.
HELPER void multiply(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
#endif

HELPER int64 thread_number() { return int64(blockIdx.x) * THREADS + threadIdx.x; }

// Two bf16 numbers in one word.
HELPER float low(unsigned pair) { return __uint_as_float(pair << 16); }
HELPER float high(unsigned pair) { return __uint_as_float(pair & 0xffff0000); }

// Over each group of LANES neighbouring threads.
template <int LANES>
HELPER float sum_over(float value) {
  UNROLLED for (int step = LANES / 2; step > 0; step /= 2) value += __shfl_xor_sync(~0u, value, step);
  return value;
}

// What a thread reads or writes at once. Places are counted in eights.
struct Eight {
  float at[8];
};
#define EACH(i) UNROLLED for (int i = 0; i < 8; ++i)

HELPER Eight read(const float* values, int64 place) {
  const float4 a = ((const float4*)values)[2 * place], b = ((const float4*)values)[2 * place + 1];
  return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
}
HELPER Eight read(const bf16* values, int64 place) {
  const uint4 a = ((const uint4*)values)[place];
  return {{low(a.x), high(a.x), low(a.y), high(a.y), low(a.z), high(a.z), low(a.w), high(a.w)}};
}
HELPER void write(float* values, int64 place, const Eight& x) {
  ((float4*)values)[2 * place] = {x.at[0], x.at[1], x.at[2], x.at[3]};
  ((float4*)values)[2 * place + 1] = {x.at[4], x.at[5], x.at[6], x.at[7]};
}
HELPER void write(bf16* values, int64 place, const Eight& x) {
  ((uint4*)values)[place] = {pair_of(x.at[0], x.at[1]), pair_of(x.at[2], x.at[3]), pair_of(x.at[4], x.at[5]),
                             pair_of(x.at[6], x.at[7])};
}
HELPER Eight operator+(Eight x, const Eight& y) {
  EACH(i) x.at[i] += y.at[i];
  return x;
}
)cuda";

}  // namespace misrank::cuda
