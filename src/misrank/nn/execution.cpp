#include "misrank/nn/execution.h"

#include <cstdlib>
#include <utility>

#include "misrank/base/device.h"
#include "misrank/cuda/program.h"
#include "misrank/kernels/kernels.h"

namespace misrank::nn {

const kernels::Kernels* Execution::kernels() const {
  if (!tuned || !device.is_cpu()) return nullptr;
  if (precision == Precision::fp32) return kernels::float_kernels();
  if (precision == Precision::bf16) return kernels::has_matrix_unit() ? nullptr : kernels::bfloat16_kernels();
  return kernels::int8_kernels();
}

bool Execution::has_gpu_units() const {
  // They are off by default until they have been run on a real GPU.
  const char* asked = std::getenv("MISRANK_GPU_KERNELS");
  if (asked == nullptr || std::string_view(asked) != "1") return false;
  return tuned && precision == Precision::bf16 && cuda::runs_programs(device);
}

c10::ScalarType Execution::operand_type() const {
  const Precision operands = precision > Precision::bf16 ? native_precision(device) : precision;
  return operands == Precision::fp32 ? c10::kFloat : c10::kBFloat16;
}

Precision native_precision(c10::Device device) {
  const bool bf16 = device.is_cpu() ? kernels::bfloat16_kernels() != nullptr : gpu_has_bfloat16();
  return bf16 ? Precision::bf16 : Precision::fp32;
}

bool has_int8(c10::Device device) { return device.is_cpu() && kernels::int8_kernels() != nullptr; }

Precision fastest_precision(c10::Device device) {
  const Precision native = native_precision(device);
  if (!has_int8(device) || kernels::has_matrix_unit()) return native;
  // AVX2's int8 gains nothing on AVX-512's fp32.
  return Execution{.precision = native}.kernels() == kernels::int8_kernels() ? Precision::int8 : native;
}

Precision step_down(Precision precision, c10::Device device) {
  if (precision == Precision::int8) return Precision::int8_backward;
  return precision == Precision::int8_backward ? native_precision(device) : Precision::fp32;
}

std::string_view to_string(Precision precision) { return precision_names[std::to_underlying(precision)]; }

std::optional<Precision> parse_precision(std::string_view name) {
  const auto* found = std::ranges::find(precision_names, name);
  if (found == precision_names.end()) return std::nullopt;
  return static_cast<Precision>(found - precision_names.begin());
}

}  // namespace misrank::nn
