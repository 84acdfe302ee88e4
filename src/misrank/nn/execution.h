#pragma once

#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace misrank::kernels {
struct Kernels;
}

namespace misrank::nn {

/// The type of the factors in a product, from the most exact to the fastest. Sums are fp32, or exact. The last two are
/// the device's native precision but for the tuned units' large products: those of the backward pass, or of both.
enum class Precision : uint8_t { fp32, bf16, int8_backward, int8 };
constexpr std::array<std::string_view, 4> precision_names{"fp32", "bf16", "int8-backward", "int8"};

/// Which batch norms use each batch's own statistics, and add them to their stored ones.
enum class Statistics : uint8_t { stored, batch_in_heads, batch };

/// How the layers of a model run. It is fixed when they are built.
struct Execution {
  Precision precision = Precision::fp32;
  /// Freezes and packs the weights for the tuned units, where the device has them. Otherwise layers are plain ATen
  /// code.
  bool tuned = true;
  /// Whether tuned units can give input gradients, which takes a second copy of the weights.
  bool gradients = true;
  Statistics statistics = Statistics::stored;  // any other is for training, and not with `tuned`
  c10::Device device = c10::kCPU;

  /// The same, but no faster than `fastest`.
  Execution at_most(Precision fastest) const {
    return {std::min(precision, fastest), tuned, gradients, statistics, device};
  }
  /// For the few layers whose rounding the rest of a network amplifies: never int8 on the way forward, and fp32 in a
  /// model that only scores.
  Execution careful() const { return at_most(gradients ? Precision::int8_backward : Precision::fp32); }

  bool operator==(const Execution&) const = default;

  /// Those of the CPU's tuned units, or null.
  const kernels::Kernels* kernels() const;
  bool has_gpu_units() const;
  c10::ScalarType operand_type() const;
};

/// bf16 where the device multiplies it natively, and otherwise fp32.
Precision native_precision(c10::Device device);
bool has_int8(c10::Device device);
Precision fastest_precision(c10::Device device);
/// The next more exact precision that is worth running there.
Precision step_down(Precision precision, c10::Device device);

std::string_view to_string(Precision precision);
std::optional<Precision> parse_precision(std::string_view name);

}  // namespace misrank::nn
