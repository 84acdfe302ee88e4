#pragma once

// Opening a command's models, and refusing those that cannot do what it asks.

#include "misrank/attacks/attack.h"
#include "misrank/base/error.h"
#include "misrank/data/dataset.h"
#include "misrank/load/model_source.h"
#include "misrank/runs/setup/options.h"

namespace misrank {

/// Says what the model resolved to.
ModelSource open_model(const std::string& name, const Options& options);
/// Says nothing, and does not work out a Python model's hash.
ModelSource open_quietly(const std::string& name, const Options& options);
std::vector<ModelSource> open_models(const std::vector<std::string>& names, const Options& options);

/// Refuses a --precision that none of these models would follow.
void check_precision(const Options& options, const std::vector<ModelSource>& models);
/// Refuses surrogates that lack what the attack needs. With `data_has_classes`, a ranking objective reads class scores.
void check_attack(const Plan& plan, const std::vector<ModelSource>& surrogates, bool data_has_captions,
                  bool data_has_classes = false);

void require_fluency_model(const ModelSource& model);
void require_masked_model(const ModelSource& model);

bool can_score(const ModelSource& model, const Dataset& dataset);
void require_can_score(const ModelSource& model, const Dataset& dataset);

}  // namespace misrank
