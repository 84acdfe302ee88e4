#pragma once

#include "misrank/models/model.h"
#include "misrank/nn/parameters.h"

namespace misrank {

/// Gives the model class scores: `classifier` of its image features.
void add_classifier(Model& model, nn::Layer classifier, int64_t classes);
/// The same for one linear layer.
void add_classifier(Model& model, const nn::Affine& weights, const nn::Execution& execution);

/// The head of re-identification networks: a linear layer and a batch norm, whose output is the embedding, and a linear
/// classifier.
struct HeadConfig {
  int64_t inputs = 0;
  int64_t bottleneck = 512;  // 0 for the batch norm alone
  int64_t classes = 0;
  int64_t parts = 1;   // PCB has a head for each stripe
  bool leaky = false;  // a leaky ReLU before the classifier
  bool embeds = true;  // otherwise the embedding stays the pooled features
};

/// Puts the head on the image tower. A model that read text no longer does, as its two sides have lost their space.
///
/// Weights: classifier.{add_block.N,classifier.0}, or classifierP and the same for each part.
Model with_head(Model model, const HeadConfig& config, const nn::Parameters& parameters);

}  // namespace misrank
