#pragma once

#include <variant>

#include "misrank/data/dataset.h"

namespace misrank {

/// One element of a sequence in the user's program.
struct Example {
  /// A file, or [channels, height, width] pixels: uint8, or floats from 0 to 1.
  std::variant<at::Tensor, std::string> image;
  std::vector<std::string> captions;
  std::optional<std::string> label;
  std::optional<std::string> text;  // a caption or a label: only the whole sequence can tell which
};

/// Goes through the sequence once for its captions, labels and hashes. Images are fetched again when they are needed,
/// so they are never all in memory.
Dataset read_sequence(int64_t size, const std::function<Example(int64_t)>& element);

}  // namespace misrank
