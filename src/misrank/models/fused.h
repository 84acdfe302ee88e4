#pragma once

// ALBEF, TCL and BLIP: a ViT, and a BERT that can attend to it.

#include <optional>

#include "misrank/models/bert.h"
#include "misrank/models/vit.h"

namespace misrank {

struct FusedConfig {
  VitConfig image;
  BertConfig text;
  /// ALBEF and TCL read a text with the blocks below this one, and fuse it in the rest. With 0, as in BLIP, all blocks
  /// do both, and skip their cross-attention when there is no image.
  int64_t first_fusion_layer = 0;
  std::optional<int64_t> fusion_token = {};  // replaces a text's first token when it is fused
  Fusion::Head head = Fusion::Head::matching;
  int64_t outputs = 256;  // of the projections, which only a matching model has
};

/// An entailment model has no text tower, and its image features are the class token's state.
///
/// Weights: image.* (Vit), text.* (BertInput and Transformer), and image_projection, text_projection and matching, or
/// entailment.{inner,outer}.
Model make_fused(const FusedConfig& config, const nn::Parameters& parameters);

}  // namespace misrank
