#pragma once

#include <cstdint>

namespace misrank::kernels {

enum class Activation : uint8_t { none, relu, gelu, gelu_tanh, quick_gelu };

}  // namespace misrank::kernels
