#pragma once

// What may follow any image network: a head, which the weights show, and the pipeline of its description.

#include "misrank/load/family.h"
#include "misrank/models/heads.h"

namespace misrank {

struct Stages {
  std::optional<HeadConfig> head;
  bool early_names = false;  // of that head
  bool flip = false;
  int64_t parts = 1;
  std::vector<double> scales{1};
  at::Tensor whitening_mean;        // [width], or undefined
  at::Tensor whitening_projection;  // [outputs, width]

  /// In words, to follow the architecture's.
  std::string describe() const;
  /// `stored` gives tensors by their names in the checkpoint.
  Model apply(Model network, const nn::Parameters::Source& stored, const nn::Execution& execution) const;
};

/// `network` is the blueprint's model, on any weights.
Stages read_stages(const Model& network, const Blueprint& blueprint, ModelFiles& files, const Weights& weights);

/// Of the tower's features, found by running it once.
int64_t feature_width(const Model& model, Stage stage);

}  // namespace misrank
