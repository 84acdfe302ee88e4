#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <vector>

#include "misrank/base/error.h"
#include "misrank/io/json.h"

namespace misrank {

/// A file of named tensors.
class TensorFile {
 public:
  explicit TensorFile(fs::path path) : path_(std::move(path)) {}
  virtual ~TensorFile() = default;

  const fs::path& path() const { return path_; }
  virtual bool contains(const std::string& name) const = 0;
  /// Of the floating-point tensors.
  virtual std::vector<std::string> names() const = 0;
  /// What the file says of its model: null, or the plain data under "meta".
  virtual Json meta() const { return {}; }
  /// Throws unless the tensor has a floating-point type.
  virtual const std::vector<int64_t>& shape(const std::string& name) const = 0;
  /// As floats. Only that tensor is read, and its memory goes when it does.
  virtual at::Tensor read(const std::string& name) const = 0;

 protected:
  /// A stretch of the file that is not empty, as uint8.
  at::Tensor map_bytes(uint64_t begin, uint64_t end) const;
  InputError not_floating(const std::string& name, const std::string& type) const;

 private:
  fs::path path_;
};

}  // namespace misrank
