#pragma once

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "misrank/io/tensor_file.h"
#include "misrank/load/model_files.h"
#include "misrank/nn/parameters.h"

namespace misrank {

/// How an architecture's weight names become a checkpoint's.
struct WeightNames {
  using Replacements = std::vector<std::pair<std::string, std::string>>;

  /// Each first text is replaced by its second, in order. ^ marks the start of the name. A result such as
  /// "{query,key,value}.weight" names several tensors, which are joined along their first dimension.
  Replacements replacements;
  /// Matrices whose names hold this are stored as [inputs, outputs].
  std::string transposed = {};

  /// Names that start with a key take these in place of the above, so that two towers' rules cannot meet.
  std::map<std::string, Replacements> scoped = {};

  std::vector<std::string> stored(const std::string& name) const;

  /// The architecture's weights, from a source of the checkpoint's. Where that gives nothing, they are zeros that take
  /// no memory.
  nn::Parameters::Source over(nn::Parameters::Source checkpoint) const;
};

/// In this scope, every family's parameters have the checkpoint's own names.
constexpr const char* stored_scope = "stored";

/// Safetensors, or else PyTorch's.
std::unique_ptr<const TensorFile> open_tensors(const fs::path& path);

/// A checkpoint's tensors, in one file or several.
class Weights {
 public:
  explicit Weights(ModelFiles& files);

  bool contains(const std::string& name) const { return file_with(name) != nullptr; }

  /// For sizes that come from the tensors. The tensor must have that many dimensions, or more with a length of 1 first.
  std::vector<int64_t> shape(const std::string& name, size_t dimensions) const;
  /// How many numbers from 0 on, put between these two, name a tensor. There must be one.
  int64_t count(const std::string& before, const std::string& after) const;
  /// Refuses weights that have this tensor, which belongs to a variant that is not implemented.
  void refuse(const std::string& name) const;
  /// Of the floating-point tensors.
  std::vector<std::string> names() const;
  /// Empty for most checkpoints.
  Config meta() const;

  /// In its stored shape.
  at::Tensor read(const std::string& name) const { return require(name).read(name); }
  /// Refuses a missing or misshapen tensor.
  void check(const std::string& name, at::IntArrayRef shape) const;

 private:
  const TensorFile* file_with(const std::string& name) const;
  const TensorFile& require(const std::string& name) const;

  std::string model_;
  std::string settings_;  // where the sizes come from, for errors
  std::vector<std::unique_ptr<const TensorFile>> files_;
};

}  // namespace misrank
