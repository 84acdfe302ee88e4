#pragma once

#include "misrank/load/opened.h"
#include "misrank/training/learner.h"

namespace misrank {

/// A model to be written: a folder that `--model` loads.
struct ModelContents {
  Tensors weights;  // under the names that its family's checkpoints have
  Json description = Json::object();
  std::string weights_file = "model.safetensors";
  std::map<std::string, fs::path> copies = {};  // its configuration and tokenizer, by their names in the folder
  Tensors whitening = {};                       // m and P, or nothing

  /// Those of a model that exists, wherever its files are.
  static ModelContents of(const OpenedModel& model);

  std::vector<std::string> file_names() const;
  /// The description comes first, so that a part of the folder never loads as another model.
  void write(const fs::path& folder) const;
};

}  // namespace misrank
