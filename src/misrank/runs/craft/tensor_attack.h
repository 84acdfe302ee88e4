#pragma once

#include <mutex>

#include "misrank/attacks/crafter.h"
#include "misrank/runs/craft/crafting_models.h"

namespace misrank {

/// An attack on images in memory, with no files and no scoring. The images given in one call are its whole corpus.
class TensorAttack {
 public:
  struct Result {
    at::Tensor images;
    std::vector<std::vector<std::string>> captions;
    Cost cost;
  };

  explicit TensorAttack(const Options& options);

  /// `images` is float [items, 3, height, width] in [0, 1], and so is the result's. `captions` is empty, or has a list
  /// for each image.
  Result operator()(const at::Tensor& images, const std::vector<std::vector<std::string>>& captions) const;

 private:
  Options options_;
  CraftingSources sources_;
  // They are loaded on the first call, because its images decide what `auto` precision is.
  mutable std::optional<CraftingModels> models_;
  mutable std::mutex loading_;
};

}  // namespace misrank
