#pragma once

#include <map>

#include "misrank/training/recipe.h"

namespace misrank {

using Tensors = std::map<std::string, at::Tensor>;

/// A tensor that training starts with: He's normal weights, orthogonal for a bottleneck, and norms that do nothing. A
/// final classifier is nearly zero.
at::Tensor initial_tensor(const std::string& name, at::IntArrayRef shape, uint64_t seed);

/// Takes a recipe's steps on a model's weights. A step depends only on the state, its number and the seed, so a
/// restored learner goes on exactly as an unbroken one.
class Learner {
 public:
  /// Builds the model on those weights, which have their checkpoint's names.
  using Build = std::function<Model(const Tensors& weights, const nn::Execution&)>;

  /// Means over a batch.
  struct Outcome {
    double loss = 0;
    double accuracy = 0;  // with labels
  };

  Learner(Recipe recipe, Tensors weights, Build build, nn::Precision precision, int64_t steps_per_epoch, uint64_t seed);

  /// `images` are uint8, at the model's input size. `labels` are [items], or undefined for FARE. Steps count from 0.
  Outcome step(int64_t number, const at::Tensor& images, const at::Tensor& labels);

  const Tensors& weights() const { return weights_; }
  /// The weights that training changes, with the optimiser's moments.
  Tensors state() const;
  void restore(const Tensors& state);

 private:
  Model frozen() const;
  at::Tensor class_loss(int64_t number, Batch& batch, const at::Tensor& labels, Outcome& outcome) const;
  at::Tensor fare_loss(Batch& batch) const;
  void descend(const at::Tensor& loss, int64_t number);
  at::Tensor& moment(const std::string& kind, const std::string& name);

  Recipe recipe_;
  Tensors weights_;
  Build build_;
  nn::Precision precision_;
  int64_t steps_per_epoch_;
  uint64_t seed_;
  Model original_;   // for FARE
  Tensors moments_;  // by "kind:name", for the weights that have had a gradient
};

}  // namespace misrank
