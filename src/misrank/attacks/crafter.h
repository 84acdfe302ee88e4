#pragma once

#include "misrank/attacks/attack.h"

namespace misrank {

struct Crafted {
  at::Tensor images;                               // uint8 [queries, 3, height, width]
  std::vector<std::vector<std::string>> captions;  // for each query
  Cost cost;
};

/// Runs an attack and holds it to its budgets. This is the one place where they are enforced. It takes and gives
/// tensors on the CPU, and the attack works where its surrogates are.
class Crafter {
 public:
  /// Completes a preparation in a way of its own. `cost` counts what the steps take.
  using Prepare = std::function<at::Tensor(const Preparation&, const Cost& cost)>;

  /// Prepares the attack.
  Crafter(Plan plan, const std::vector<Model>& surrogates, Corpus corpus, Languages languages = {}, uint64_t seed = 0,
          Prepare prepare = {});
  Crafter(const Crafter&) = delete;
  Crafter& operator=(const Crafter&) = delete;

  Crafted craft(Batch& batch);

  /// Of the last batch or, before any, of preparing.
  const Cost& cost() const { return *cost_; }

 private:
  Plan plan_;
  std::shared_ptr<Cost> cost_ = std::make_shared<Cost>();
  Context context_;
  std::unique_ptr<Attack> attack_;
};

}  // namespace misrank
