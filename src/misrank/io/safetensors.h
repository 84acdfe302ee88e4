#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <string>
#include <vector>

#include "misrank/io/matrix_file.h"
#include "misrank/io/tensor_file.h"

namespace misrank {

/// A safetensors file whose header has been checked.
class SafetensorsFile final : public TensorFile {
 public:
  explicit SafetensorsFile(const fs::path& path);

  bool contains(const std::string& name) const override { return entries_.contains(name); }
  std::vector<std::string> names() const override;
  const std::vector<int64_t>& shape(const std::string& name) const override;
  at::Tensor read(const std::string& name) const override;
  MatrixFile matrix(const std::string& name) const;
  /// Empty if it has no such text.
  std::string metadata(const std::string& key) const;

 private:
  struct Entry {
    std::string type;
    std::vector<int64_t> shape;
    uint64_t begin = 0;  // bytes into the file
    uint64_t end = 0;
  };

  std::map<std::string, Entry> entries_;
  Json metadata_;
};

/// Of its shape and values.
std::string hash_values(const at::Tensor& tensor);

/// Writes the tensors as floats, atomically.
void write_safetensors(const fs::path& path, const std::map<std::string, at::Tensor>& tensors,
                       const std::map<std::string, std::string>& metadata = {});

}  // namespace misrank
