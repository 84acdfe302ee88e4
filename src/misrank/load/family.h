#pragma once

#include <functional>

#include "misrank/load/model_files.h"
#include "misrank/load/weights.h"
#include "misrank/models/model.h"
#include "misrank/models/transformer.h"

namespace misrank {

/// What a family makes of a model's files: everything but the tensors.
struct Blueprint {
  std::string architecture;  // in words, with how it pools
  WeightNames names;
  std::function<Model(const nn::Parameters&)> build;
  /// For a model with two separate towers, which `build` then leaves out. Their scopes are "image" and "text".
  std::function<std::shared_ptr<const ImageTower>(const nn::Parameters&)> image_tower = {};
  std::function<std::shared_ptr<const TextTower>(const nn::Parameters&)> text_tower = {};

  bool convolutional = false;
  bool flips = false;  // unless the description says otherwise
  int64_t parts = 1;   // of its features
  /// Where sizes come from the tensors, any other tensor belongs to some unknown variant, unless its name starts with
  /// one of these.
  std::optional<std::vector<std::string>> spare = {};
  Json implied = Json::object();  // keys of a description, which the checkpoint gave
};

struct Family {
  std::string name;
  /// In config.json; "timm" or "open_clip" for those libraries' files; a description's `family` for a bare checkpoint.
  std::string model_type;
  std::string offers;
  std::string checked_with;  // the real weights on which it matches its reference; empty if only random ones
  Blueprint (*read)(ModelFiles& files, const Config& config, const Weights& weights);
  bool bare = false;  // one checkpoint file, whose `config` is its description
};

const std::vector<Family>& model_families();

/// The keys that most transformers configurations share. Absent ones keep their values in `defaults`.
TransformerConfig read_transformer(const Config& config, TransformerConfig defaults);
nn::Activation read_activation(const Config& config, const std::string& key, nn::Activation fallback);
/// A number of attention heads, which must divide `width`.
int64_t read_heads(const Config& config, const std::string& key, int64_t fallback, int64_t width);

/// The side of the square grid of patches that has `positions` vectors, with one more for a class token.
int64_t grid_side(int64_t positions);

}  // namespace misrank
