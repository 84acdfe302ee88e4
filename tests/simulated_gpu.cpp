// A stand-in for LibTorch's CUDA half, to preload where there is no GPU. It computes on the CPU, but refuses an
// operator whose tensors are on both devices, and scrambles a "GPU" tensor's memory so that reading it from the host
// goes wrong. It so checks where tensors are, and nothing about CUDA's own kernels or speed.
//
// SIMULATED_GPU_BYTES is the size of the largest tensor that fits.

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <dlfcn.h>
#include <torch/library.h>

#include <cstdlib>
#include <mutex>
#include <span>

namespace {

const c10::Device gpu(c10::kCUDA, 0);  // NOLINT(bugprone-throwing-static-initialization)

/// Changes where a tensor says that it is.
void relabel(const at::Tensor& tensor, c10::Device device) {
  c10::StorageImpl& storage = *tensor.storage().unsafeGetStorageImpl();
  // The kernels of simulated_driver.cpp read it from the host.
  static const uint8_t mask = dlsym(RTLD_DEFAULT, "simulated_driver") == nullptr ? 0xff : 0;
  if (storage.device() != device) {
    for (uint8_t& byte : std::span(static_cast<uint8_t*>(storage.mutable_data()), storage.nbytes())) byte ^= mask;
    storage.mutable_data_ptr().unsafe_set_device(device);
  }
  c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  impl._change_backend_component_keys(device);
  impl.set_storage_keep_dtype(c10::Storage(tensor.storage()));
}

std::vector<at::Tensor> tensors_in(c10::ArrayRef<c10::IValue> values) {
  std::vector<at::Tensor> all;
  for (const c10::IValue& value : values) {
    if (value.isTensor() && value.toTensor().defined()) all.push_back(value.toTensor());
    if (value.isList()) std::ranges::copy(tensors_in(value.toListRef()), std::back_inserter(all));
  }
  return all;
}

void run_on_cpu(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  static std::mutex one_at_a_time;
  const std::scoped_lock lock(one_at_a_time);
  const std::string& name = op.schema().name();
  const bool copies = name == "aten::copy_";
  const bool may_mix = copies || name == "aten::index" || name == "aten::_index_put_impl_";
  const size_t arguments = op.schema().arguments().size();
  std::vector<at::Tensor> moved = tensors_in(torch::jit::last(*stack, arguments));
  std::erase_if(moved, [&](const at::Tensor& tensor) {
    TORCH_CHECK(may_mix || tensor.is_cuda() || tensor.dim() == 0, name, " was given tensors on both devices");
    return tensor.is_cpu();
  });
  for (c10::IValue& value : std::span(*stack).last(arguments)) {
    if (value.isDevice()) value = c10::Device(c10::kCPU);
  }

  for (const at::Tensor& tensor : moved) relabel(tensor, c10::kCPU);
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
  if (!copies)
    std::ranges::copy(tensors_in(torch::jit::last(*stack, op.schema().returns().size())), std::back_inserter(moved));
  for (const at::Tensor& tensor : moved) relabel(tensor, gpu);

  const char* limit = std::getenv("SIMULATED_GPU_BYTES");
  for (const at::Tensor& tensor : moved) {
    TORCH_CHECK_WITH(OutOfMemoryError, limit == nullptr || tensor.storage().nbytes() <= std::stoul(limit),
                     "out of memory");
  }
}

struct Guard final : c10::impl::NoOpDeviceGuardImpl<c10::kCUDA> {
  c10::Device getDevice() const override { return gpu; }
  c10::Stream getStream(c10::Device /*device*/) const noexcept override {
    return c10::Stream(c10::Stream::DEFAULT, gpu);
  }
  c10::Stream getDefaultStream(c10::Device device) const override { return getStream(device); }
  void* getStreamNativeHandle(c10::Stream /*stream*/) const override { return nullptr; }
  c10::Stream exchangeStream(c10::Stream stream) const noexcept override { return stream; }
};

}  // namespace

C10_REGISTER_GUARD_IMPL(CUDA, Guard);

TORCH_LIBRARY_IMPL(_, CUDA, library) { library.fallback(torch::CppFunction::makeFromBoxedFunction<run_on_cpu>()); }

// These have one implementation for all devices, which would look for CUDA's kernel inside.
TORCH_LIBRARY_IMPL(aten, CUDA, library) {
  for (const char* name : {"copy_", "_convolution", "convolution_backward"})
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<run_on_cpu>());
}

namespace at {

struct CUDAHooks final : CUDAHooksInterface {
  explicit CUDAHooks(CUDAHooksArgs /*unused*/) {}
  void init() const override {}
  bool hasCUDA() const override { return true; }
  bool isBuilt() const override { return true; }
  bool hasPrimaryContext(DeviceIndex /*index*/) const override { return true; }
  int getNumGPUs() const override { return 1; }
  bool supportsBFloat16ConvolutionWithCuDNNv8() const override { return true; }
};

REGISTER_CUDA_HOOKS(CUDAHooks);

}  // namespace at
