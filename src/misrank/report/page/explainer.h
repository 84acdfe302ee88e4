#pragma once

// The parts of a page that run models: Grad-CAM and flatness.

#include <set>

#include "misrank/load/model_source.h"
#include "misrank/report/outcomes.h"
#include "misrank/report/page/plot.h"
#include "misrank/runs/setup/machine.h"

namespace misrank {

/// A query, before or after the attack.
struct Shown {
  at::Tensor image;     // uint8, on the run's canvas
  std::string caption;  // if it has one
};

class Explainer {
 public:
  /// Refuses a --model that scored none of the `outcomes`.
  Explainer(const Options& options, const std::vector<Outcome>& outcomes);

  /// The `whole` picture and those of any `words`; or null for a model that hides its layers. A query with no caption
  /// is compared with the image `answer`.
  Document gradcam(const Outcome& run, const Standing& standing, const Shown& query, const at::Tensor& answer);
  /// The curve of a run's first surrogate, or else of its first target.
  std::vector<Point> flatness(const Outcome& run);

  /// What had to be left out, and why.
  const std::set<std::string>& notes() const { return notes_; }

 private:
  /// The model that a run recorded under that name, which stays loaded until another is asked for. Null for the user's
  /// own, unless it was given again and need not be `plain`.
  const Model* load(const Outcome& run, const std::string& name, bool plain);

  const Options& options_;
  Machine machine_;
  std::vector<ModelSource> sources_;
  std::pair<std::string, bool> loaded_;
  std::optional<Model> model_;
  std::set<std::string> notes_;
};

}  // namespace misrank
