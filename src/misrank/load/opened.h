#pragma once

#include <set>

#include "misrank/load/family.h"
#include "misrank/load/stages.h"
#include "misrank/load/towers.h"

namespace misrank {

/// A model's files, read and checked as far as that needs no weights in memory.
class OpenedModel {
 public:
  explicit OpenedModel(const std::string& name);

  const ModelFiles& files() const { return files_; }
  const Blueprint& blueprint() const { return blueprint_; }
  const Stages& stages() const { return stages_; }
  /// With weights of zero.
  const Model& outline() const { return outline_; }

  /// Every floating-point weight, used or not, by its name in the checkpoint.
  std::map<std::string, at::Tensor> read_weights() const;

  Model build(const nn::Execution& execution, Towers towers) const;
  /// On such tensors, in place of the checkpoint's.
  Model build(const std::map<std::string, at::Tensor>& weights, const nn::Execution& execution) const;

 private:
  Model network_on(const nn::Parameters::Source& stored, nn::Execution execution, Towers towers) const;
  Model build_on(const nn::Parameters::Source& stored, const nn::Execution& execution, Towers towers) const;
  void refuse_unused() const;

  ModelFiles files_;
  std::unique_ptr<const Weights> weights_;
  Blueprint blueprint_;
  Stages stages_;
  std::set<std::string> used_;
  Model outline_;
};

}  // namespace misrank
