#pragma once

// Finding a GPU. Nothing here links to CUDA: LibTorch's own CUDA half is loaded if there is a use for it.

#include <c10/core/Device.h>

#include <cstdint>
#include <functional>
#include <string>

namespace misrank {

/// The path of a library in the folder of the LibTorch that is running.
std::string torch_library(const char* name);

/// From auto, cpu, cuda or cuda:N. It must come before any other use of LibTorch, which looks for CUDA only once.
/// Without a number, the processes on one machine take its GPUs in turn, by their `place`.
c10::Device find_device(const std::string& name, int64_t place = 0);

/// Whether the GPU that was found multiplies bfloat16 natively.
bool gpu_has_bfloat16();

/// Does work in parts, which halve for good whenever a GPU's memory runs out.
class ShrinkingParts {
 public:
  explicit ShrinkingParts(int64_t most = INT64_MAX) : most_(most) {}

  /// Calls `work(first, count)` until `total` items are done. A call that runs out of memory must leave no trace.
  void run(int64_t total, const std::function<void(int64_t first, int64_t count)>& work);

 private:
  int64_t most_;
};

}  // namespace misrank
