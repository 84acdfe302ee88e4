#include "misrank/base/device.h"

#include <ATen/detail/CUDAHooksInterface.h>
#include <dlfcn.h>

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "misrank/base/error.h"
#include "misrank/base/progress.h"

namespace misrank {
namespace {

/// Asks the driver, which takes far less time than loading LibTorch's CUDA half to ask that.
bool driver_has_gpu() {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (driver == nullptr) return false;
  const auto start = reinterpret_cast<int (*)(unsigned)>(dlsym(driver, "cuInit"));
  return start != nullptr && start(0) == 0;
}

/// As `import torch` does. Returns why that failed, or nothing.
std::string load_cuda_half() {
  for (const char* library : {"libtorch_global_deps.so", "libtorch_cuda.so"}) {
    if (dlopen(torch_library(library).c_str(), RTLD_NOW | RTLD_GLOBAL) == nullptr) return dlerror();
  }
  return {};
}

bool cuda_is_loaded() { return at::CUDAHooksRegistry()->Has("CUDAHooks"); }

int gpus() { return cuda_is_loaded() ? at::detail::getCUDAHooks().getNumGPUs() : 0; }

}  // namespace

std::string torch_library(const char* name) {
  Dl_info torch_cpu;
  dladdr(reinterpret_cast<void*>(&at::detail::getCUDAHooks), &torch_cpu);
  return std::filesystem::path(torch_cpu.dli_fname).replace_filename(name);
}

c10::Device find_device(const std::string& name, int64_t place) {
  const auto own_gpu = [&] { return c10::Device(c10::kCUDA, static_cast<c10::DeviceIndex>(place % gpus())); };
  if (name == "cpu") return c10::kCPU;
  if (name == "auto") {
    if (!cuda_is_loaded() && driver_has_gpu()) load_cuda_half();  // a torch built for the CPU has none
    return gpus() > 0 ? own_gpu() : c10::kCPU;
  }

  int index = 0;
  const char* end = name.data() + name.size();
  if (name != "cuda" && (!name.starts_with("cuda:") || name.size() == 5 || name.size() > 8 ||
                         std::from_chars(name.data() + 5, end, index).ptr != end || index < 0)) {
    throw InputError("--device {}: expected auto, cpu, cuda or cuda:N.", name);
  }
  if (const std::string failure = cuda_is_loaded() ? "" : load_cuda_half(); !failure.empty()) {
    throw InputError("--device {}: this torch has no CUDA ({}). Install one that has, or use --device cpu.", name,
                     failure);
  }
  if (index >= gpus()) {
    throw InputError(
        "--device {}: {} GPU(s) were found. Check nvidia-smi and CUDA_VISIBLE_DEVICES, or use --device cpu.", name,
        gpus());
  }
  if (name == "cuda") return own_gpu();
  return {c10::kCUDA, static_cast<c10::DeviceIndex>(index)};
}

// True from compute capability 8 on.
bool gpu_has_bfloat16() { return at::detail::getCUDAHooks().supportsBFloat16ConvolutionWithCuDNNv8(); }

void ShrinkingParts::run(int64_t total, const std::function<void(int64_t first, int64_t count)>& work) {
  for (int64_t first = 0; first < total;) {
    const int64_t count = std::min(most_, total - first);
    try {
      work(first, count);
      first += count;
    } catch (const c10::OutOfMemoryError&) {
      if (count == 1) throw InputError("The GPU has too little memory for one item. Free some, or use --device cpu.");
      most_ = count / 2;
      notice(fmt::format("The GPU ran out of memory, so items now go {} at a time.", most_));
    }
  }
}

}  // namespace misrank
