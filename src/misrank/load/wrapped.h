#pragma once

#include <optional>

#include "misrank/load/model_source.h"

namespace misrank {

/// A model that is the user's own functions. Any of them may be null.
struct Callables {
  std::string name;
  std::function<at::Tensor(const at::Tensor&)> encode_image;
  std::function<at::Tensor(const std::vector<std::string>&)> encode_text;
  std::function<at::Tensor(const at::Tensor&)> class_scores;
  /// Height and width. Without them, images keep their own size.
  std::optional<std::array<int64_t, 2>> image_size;
  /// Resize the shorter side to this and crop the centre, in place of squashing.
  std::optional<int64_t> resize;
};

/// Every call checks the shape of its result.
Model wrap(const Callables& callables);

/// Tries a wrapped model on one batch, and refuses one that mixes the items of a batch. If `identify` and it is not
/// random, its hash is that of its outputs there, and otherwise only its name.
ModelSource probe(const Model& model, bool identify);
/// Tries its image function many more times, for one that is random only now and then, as with a random flip.
void look_for_randomness(ModelSource& source);

}  // namespace misrank
