#include <algorithm>
#include <array>
#include <cstdlib>
#include <string_view>

#include "misrank/base/error.h"
#include "misrank/kernels/kernels.h"

namespace misrank::kernels {

#ifdef __x86_64__

namespace avx2 {
extern const Kernels table;
}
namespace avx512 {
extern const Kernels table;
}
namespace avx512_bf16 {
extern const Kernels table;
}

namespace {

bool allowed(std::string_view name) {
  static constexpr std::array<std::string_view, 4> names{"none", "avx2", "avx512", "avx512_bf16"};
  const char* ceiling = std::getenv("MISRANK_ISA");
  if (ceiling == nullptr) return true;
  const auto* highest = std::ranges::find(names, ceiling);
  if (highest == names.end()) throw InputError("MISRANK_ISA={}: expected avx512_bf16, avx512, avx2 or none.", ceiling);
  return std::ranges::find(names, name) <= highest;
}

bool has_avx512() {
  return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}

const Kernels* avx2_kernels() {
  return allowed("avx2") && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? &avx2::table : nullptr;
}

}  // namespace

const Kernels* float_kernels() { return allowed("avx512") && has_avx512() ? &avx512::table : avx2_kernels(); }

const Kernels* bfloat16_kernels() {
  const bool supported = has_avx512() && __builtin_cpu_supports("avx512bf16") && __builtin_cpu_supports("avx512vnni");
  return allowed("avx512_bf16") && supported ? &avx512_bf16::table : nullptr;
}

const Kernels* int8_kernels() { return bfloat16_kernels() != nullptr ? bfloat16_kernels() : avx2_kernels(); }

bool has_matrix_unit() { return std::getenv("MISRANK_ISA") == nullptr && __builtin_cpu_supports("amx-bf16"); }

#else

const Kernels* float_kernels() { return nullptr; }
const Kernels* bfloat16_kernels() { return nullptr; }
const Kernels* int8_kernels() { return nullptr; }
bool has_matrix_unit() { return false; }

#endif

}  // namespace misrank::kernels
