#include "misrank/io/tensor_file.h"

#include <ATen/ATen.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

namespace misrank {

at::Tensor TensorFile::map_bytes(uint64_t begin, uint64_t end) const {
  const uint64_t start = begin / getpagesize() * getpagesize();
  const uint64_t length = end - start;
  const Descriptor file(path_, O_RDONLY);
  void* mapping =
      mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, file.get(), static_cast<off_t>(start));
  TORCH_CHECK(mapping != MAP_FAILED, "out of memory while reading ", path_.string());
  return at::from_blob(
      static_cast<char*>(mapping) + (begin - start), {static_cast<int64_t>(end - begin)},
      [=](void*) { munmap(mapping, length); }, at::kByte);
}

InputError TensorFile::not_floating(const std::string& name, const std::string& type) const {
  return InputError("{}: {} has type {}, not a floating-point type. Use weights that are not quantised.",
                    path_.string(), name, type);
}

}  // namespace misrank
