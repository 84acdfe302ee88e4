#pragma once

// Loading the models that an attack crafts with, at the precision that `auto` chooses for them.

#include "misrank/attacks/attack.h"
#include "misrank/load/model_source.h"
#include "misrank/runs/setup/machine.h"

namespace misrank {

struct CraftingModels {
  std::vector<Model> surrogates;
  Languages languages;
  nn::Precision precision = nn::Precision::fp32;
  /// Each comparison with fp32 that led to that precision, for the run's record.
  Document checks = Document::array();
};

/// What an attack asks of its surrogates.
Towers towers_for(const Plan& plan, bool has_captions);

struct CraftingSources {
  std::vector<ModelSource> surrogates;
  std::optional<ModelSource> causal = {};
  std::optional<ModelSource> masked = {};
  Towers towers = {};  // of the surrogates

  /// Whether any surrogate is ours to run.
  bool has_precision() const;

  CraftingModels load(const Machine& machine, nn::Precision precision) const;
  /// At the fastest precision whose gradients agree with fp32's, in every model, on a sample of the corpus.
  CraftingModels load_automatically(const Machine& machine, const Plan& plan, const Corpus& corpus) const;
};

}  // namespace misrank
