#pragma once

#include <functional>
#include <map>

#include "misrank/io/tensor_file.h"

namespace misrank {

struct Pickled;

/// What torch.save writes, as a zip or in the older format, or a TorchScript archive. No code in it is ever run.
///
/// Tensors are named by their dotted paths through dictionaries and objects. Where a training script has wrapped the
/// weights, as "model" or "state_dict", those alone are read, and without DataParallel's "module.".
/// NumPy's arrays count as tensors, and those under a "meta" beside the weights are kept.
class TorchFile final : public TensorFile {
 public:
  explicit TorchFile(const fs::path& path);

  bool contains(const std::string& name) const override { return entries_.contains(name); }
  std::vector<std::string> names() const override;
  Json meta() const override { return meta_; }
  const std::vector<int64_t>& shape(const std::string& name) const override;
  at::Tensor read(const std::string& name) const override;

 private:
  struct Entry {
    std::string storage;  // its key
    std::string type;     // of the storage
    int64_t offset = 0;   // in elements
    std::vector<int64_t> shape;
    std::vector<int64_t> strides;
  };
  struct Storage {
    uint64_t bytes = 0;
    std::function<at::Tensor()> read;  // as uint8
  };

  void open_zip();
  void open_stream();
  void add_weights(const Pickled& root);
  void add(const std::string& name, const Pickled& value, int depth);
  void add_array(const std::string& name, const Pickled& value);
  void check(const std::string& name, const Entry& entry) const;

  std::map<std::string, Entry> entries_;
  std::map<std::string, Storage> storages_;
  std::map<const Pickled*, Entry> arrays_;  // while the pickle is being read
  Json meta_;
  int64_t visited_ = 0;
};

}  // namespace misrank
