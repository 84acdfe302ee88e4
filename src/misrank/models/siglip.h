#pragma once

// SigLIP and SigLIP 2 at a fixed resolution, which differ only in their weights and tokenizers. Their text tower is
// in last_token_text.h; it attends to its padding, so every sequence must have all of its positions.

#include "misrank/models/vit.h"

namespace misrank {

/// Weights: those of PatchEmbedding and Transformer, positions, and pool.{probe,inner,outer,mlp}.
std::shared_ptr<ImageTower> make_siglip_image(const VitConfig& config, const nn::Parameters& parameters);

}  // namespace misrank
