#pragma once

#include <optional>

#include "misrank/attacks/attack.h"
#include "misrank/attacks/request.h"

namespace misrank {

/// How a model is trained, with every setting resolved.
struct Recipe {
  enum class Kind : uint8_t {
    fine_tune,  // the ODFA paper's: a bottleneck head and a class loss
    scratch,    // its CIFAR networks'
    fare        // no labels: attacked features are kept near the original model's clean ones
  };

  Kind kind = Kind::fine_tune;
  int64_t epochs = 0;
  int64_t batch = 0;
  Settings settings;
  std::optional<Plan> attack;  // for adversarial training

  bool uses_labels() const { return kind != Kind::fare; }
  /// The share of the learning rates to use, at a point of the whole training from 0 to 1.
  double rate_share(double progress) const;
};

/// What is absent defaults to the recipe's paper.
struct RecipeRequest {
  bool from_scratch = false;
  bool convolutional = true;  // other backbones take a far lower rate
  int64_t images = INT64_MAX;
  std::optional<std::string> adversarial = {};
  std::optional<int64_t> epochs = {};
  std::optional<int64_t> batch = {};
  AttackRequest attack = {};  // its settings are the recipe's
};

/// Refuses what is out of range or would do nothing.
Recipe plan_recipe(const RecipeRequest& request);

/// The settings that such a request takes.
std::vector<Setting> recipe_settings(const RecipeRequest& request);

}  // namespace misrank
