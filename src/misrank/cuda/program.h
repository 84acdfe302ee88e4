#pragma once

// CUDA kernels that are compiled when they are first needed, by the compiler that comes with torch. Nothing here links
// to CUDA, or needs its toolkit.

#include <ATen/core/Tensor.h>

#include <array>
#include <string>
#include <type_traits>

namespace misrank::cuda {

/// Whether that is a GPU of compute capability 8 or later, which torch's compiler knows.
bool runs_programs(c10::Device device);

/// Source code, after the helpers in prelude.h. A failure to compile or to launch throws.
class Program {
 public:
  /// Each source is compiled once for each device, and stays loaded.
  Program(const std::string& source, c10::Device device);

  struct Grid {
    int64_t blocks = 1;
    int64_t layers = 1;  // blockIdx.y
  };
  static constexpr int64_t threads = 128;  // in a block

  /// Queues a kernel on torch's current stream. A tensor must be dense, and is passed as its address, or null if it is
  /// undefined. Other arguments must have the very types that the kernel declares.
  template <typename... Arguments>
  void operator()(const char* kernel, Grid grid, const Arguments&... arguments) const {
    [&](auto... values) {
      std::array<void*, sizeof...(values)> addresses{static_cast<void*>(&values)...};
      launch(kernel, grid, addresses.data());
    }(passed(arguments)...);
  }

 private:
  static void* passed(const at::Tensor& tensor);
  template <typename Number>
    requires std::is_arithmetic_v<Number>
  static Number passed(Number number) {
    return number;
  }
  void launch(const char* kernel, Grid grid, void** arguments) const;

  c10::Device device_;
  void* context_ = nullptr;
  void* module_ = nullptr;
};

/// A grid with a thread for each of `count` things.
inline Program::Grid threads_for(int64_t count) { return {(count + Program::threads - 1) / Program::threads}; }

}  // namespace misrank::cuda
