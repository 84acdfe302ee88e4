#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <span>

#include "misrank/io/files.h"

namespace misrank {

/// A matrix of floating-point numbers in a file. Rows are read when they are wanted, and none is kept.
class MatrixFile {
 public:
  /// NumPy's format.
  static MatrixFile open_npy(const fs::path& path);
  /// `begin` is in bytes. `what` names the matrix in errors.
  MatrixFile(const fs::path& path, std::string what, const std::vector<int64_t>& shape, at::ScalarType type,
             uint64_t begin);

  const std::string& what() const { return what_; }
  int64_t rows() const { return rows_; }
  int64_t width() const { return width_; }
  /// Float [numbers, width].
  at::Tensor read(std::span<const int64_t> numbers) const;

 private:
  std::shared_ptr<const Descriptor> file_;
  std::string what_;
  int64_t rows_ = 0;
  int64_t width_ = 0;
  at::ScalarType type_;
  uint64_t begin_;
};

}  // namespace misrank
