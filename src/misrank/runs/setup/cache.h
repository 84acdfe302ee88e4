#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string>

#include "misrank/io/files.h"

namespace misrank {

// Tensors kept between commands, in $MISRANK_CACHE or ~/.cache/misrank. When they pass $MISRANK_CACHE_MB (2000), the
// least recently used go. A damaged or unwritable cache only costs time.

fs::path cache_folder();

/// `key` must spell out everything that the tensor depends on.
std::optional<at::Tensor> read_cached(const std::string& key);
void write_cached(const std::string& key, const at::Tensor& tensor);

/// The same in another folder, with no limit. A failure to write is an error.
std::optional<at::Tensor> read_stored(const fs::path& folder, const std::string& key);
void write_stored(const fs::path& folder, const std::string& key, const at::Tensor& tensor);

}  // namespace misrank
