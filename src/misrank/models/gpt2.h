#pragma once

#include "misrank/models/model.h"
#include "misrank/models/transformer.h"

namespace misrank {

/// Weights: those of Transformer, tokens, positions and head.weight.
std::shared_ptr<LanguageModel> make_gpt2(TextConfig config, const nn::Parameters& parameters);

}  // namespace misrank
