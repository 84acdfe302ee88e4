#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace misrank {

struct AttackInfo;
class Defence;

/// What stands in an attack's way, and is known to it.
struct Adaptation {
  static constexpr int64_t random_draws = 4;

  std::shared_ptr<const Defence> defence = {};
  bool random_model = false;

  /// The trips through a model that are averaged for each image. Every one is a pass.
  int64_t draws() const;
};

/// An attack as the user asked for it. What is absent defaults to the attack's paper.
struct AttackRequest {
  std::string name = {};
  std::optional<std::string> eps = {};
  std::optional<std::string> alpha = {};
  std::optional<int64_t> steps = {};
  std::optional<std::string> max_words = {};
  std::optional<int64_t> passes = {};
  std::vector<std::string> settings = {};      // key=value
  std::shared_ptr<const AttackInfo> own = {};  // the user's, in place of one from the catalog
  Adaptation adaptation = {};
};

}  // namespace misrank
