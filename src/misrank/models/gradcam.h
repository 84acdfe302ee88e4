#pragma once

// Grad-CAM. The model must have been loaded with plain layers, and an image is [1, 3, height, width], on its device.

#include "misrank/models/model.h"

namespace misrank {

/// [rows, columns], from 0 up: where the `score` of an image comes from. It is taken at a convolutional model's last
/// map, or at the normalised input of a ViT's last attention.
at::Tensor gradcam(const nn::Layer& score, const at::Tensor& image);

/// The cosine of an image to `partner`, whose gradient leaves the length of its features alone. That length's gradient
/// would spread over the whole image, and cancel the rest for a close match.
nn::Layer similarity_to(const Model& model, const at::Tensor& partner);

struct WordMaps {
  at::Tensor whole;                                       // the mean over all the tokens
  std::vector<std::pair<std::string, at::Tensor>> words;  // the mean over each word's pieces
};

/// ALBEF's form, for a model that fuses: cross-attention, times the positive part of the gradient of the logit for a
/// match or for entailment, in the fourth layer from the end.
WordMaps cross_attention_gradcam(const Model& model, const at::Tensor& image, const std::string& text);

}  // namespace misrank
