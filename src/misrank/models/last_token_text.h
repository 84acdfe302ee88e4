#pragma once

#include "misrank/models/model.h"
#include "misrank/models/transformer.h"

namespace misrank {

/// The text tower of CLIP and SigLIP: a projection of the last token's state.
///
/// Weights: those of Transformer, tokens, positions and projection.
std::shared_ptr<TextTower> make_last_token_text(const TextConfig& config, int64_t outputs, bool bias,
                                                const nn::Parameters& parameters);

}  // namespace misrank
