#include "misrank/cuda/program.h"

#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <c10/util/ScopeExit.h>
#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <vector>

#include "misrank/base/device.h"
#include "misrank/cuda/prelude.h"

namespace misrank::cuda {
namespace {

/// A function of the driver or of NVRTC, or null. This small library of torch's links to both.
void* find(const char* name) {
  [[maybe_unused]] static void* const library =
      dlopen(torch_library("libcaffe2_nvrtc.so").c_str(), RTLD_NOW | RTLD_GLOBAL);
  return dlsym(RTLD_DEFAULT, name);
}

/// Calls one, whose handles are all pointers or ints, and gives its status.
template <typename... Arguments>
int status_of(void* function, Arguments... arguments) {
  return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

void check(int status, const char* name) {
  TORCH_CHECK(status == 0, name, " failed with CUDA's status ", status, ". Try --precision fp32, or --device cpu.");
}

template <typename... Arguments>
void call(const char* name, Arguments... arguments) {
  check(status_of(find(name), arguments...), name);
}

int handle_of(c10::Device device) {
  int handle = 0;
  call("cuDeviceGet", &handle, int{device.index()});
  return handle;
}

/// 90 for compute capability 9.0.
int architecture_of(c10::Device device) {
  constexpr int major_attribute = 75;
  constexpr int minor_attribute = 76;
  int major = 0;
  int minor = 0;
  call("cuDeviceGetAttribute", &major, major_attribute, handle_of(device));
  call("cuDeviceGetAttribute", &minor, minor_attribute, handle_of(device));
  return 10 * major + minor;
}

/// The output of an NVRTC function that has another for its size.
std::string output_of(const std::string& function, void* program) {
  size_t size = 0;
  call((function + "Size").c_str(), program, &size);
  std::string output(size, '\0');
  call(function.c_str(), program, output.data());
  return output;
}

std::string compile(const std::string& source, int architecture) {
  const std::string whole = fmt::format("#define THREADS {}\n{}{}", Program::threads, prelude, source);
  const std::string target = fmt::format("--gpu-architecture=sm_{}", architecture);
  const std::array options{target.c_str(), "--std=c++20"};
  void* program = nullptr;
  call("nvrtcCreateProgram", &program, whole.c_str(), "misrank.cu", 0, nullptr, nullptr);
  const auto destroy = c10::make_scope_exit([&] { status_of(find("nvrtcDestroyProgram"), &program); });
  const int status = status_of(find("nvrtcCompileProgram"), program, int{options.size()}, options.data());
  TORCH_CHECK(status == 0, "a GPU kernel did not compile: ", output_of("nvrtcGetProgramLog", program));
  return output_of("nvrtcGetCUBIN", program);
}

}  // namespace

bool runs_programs(c10::Device device) {
  if (!device.is_cuda() || find("cuInit") == nullptr || find("nvrtcGetSupportedArchs") == nullptr) return false;
  if (status_of(find("cuInit"), 0U) != 0) return false;
  int count = 0;
  call("nvrtcGetNumSupportedArchs", &count);
  std::vector<int> known(count);
  call("nvrtcGetSupportedArchs", known.data());
  const int architecture = architecture_of(device);
  return architecture >= 80 && std::ranges::contains(known, architecture);
}

Program::Program(const std::string& source, c10::Device device) : device_(device) {
  static std::mutex one_at_a_time;
  static std::map<std::pair<int, std::string>, std::pair<void*, void*>> loaded;
  const std::scoped_lock lock(one_at_a_time);
  auto& [context, module] = loaded[{device.index(), source}];
  if (module == nullptr) {
    const c10::DeviceGuard guard(device);
    call("cuDevicePrimaryCtxRetain", &context, handle_of(device));
    call("cuCtxSetCurrent", context);
    call("cuModuleLoadData", &module, compile(source, architecture_of(device)).data());
  }
  context_ = context;
  module_ = module;
}

void* Program::passed(const at::Tensor& tensor) {
  if (!tensor.defined()) return nullptr;
  TORCH_CHECK(tensor.is_cuda() && tensor.is_contiguous(), "a kernel needs dense tensors on the GPU");
  return tensor.data_ptr();
}

void Program::launch(const char* kernel, Grid grid, void** arguments) const {
  static void* const set_context = find("cuCtxSetCurrent");
  static void* const get_function = find("cuModuleGetFunction");
  static void* const launch_kernel = find("cuLaunchKernel");
  if (grid.blocks == 0) return;
  const c10::DeviceGuard guard(device_);
  check(status_of(set_context, context_), "cuCtxSetCurrent");  // autograd's thread may have none yet
  void* function = nullptr;
  check(status_of(get_function, &function, module_, kernel), kernel);
  void* stream = c10::impl::VirtualGuardImpl(device_.type()).getStream(device_).native_handle();
  check(status_of(launch_kernel, function, static_cast<unsigned>(grid.blocks), static_cast<unsigned>(grid.layers), 1U,
                  unsigned{threads}, 1U, 1U, /*shared bytes*/ 0U, stream, arguments, nullptr),
        kernel);
}

}  // namespace misrank::cuda
