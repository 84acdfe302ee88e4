#pragma once

// Small models with seeded random weights, and data for them.

#include <string>
#include <vector>

#include "misrank/attacks/attack.h"
#include "misrank/nn/parameters.h"

namespace misrank::toys {

constexpr int64_t side = 32;

/// The CPU if there is none. It is found before any test uses LibTorch.
extern const c10::Device gpu;

/// The same name and seed always give the same tensor.
nn::Parameters parameters(const nn::Execution& execution, uint64_t seed = 0);

/// A SigLIP and a GPT-2. They know the same words under different ids, and "zebra" is two tokens for the second.
Model image_text_model(uint64_t seed = 0, const nn::Execution& execution = {});
Model language_model(const nn::Execution& execution = {});
/// An ALBEF with the first one's tokenizer, at twice its image size.
Model fused_model(const nn::Execution& execution = {});
/// For a token it predicts that token and the next four in the vocabulary, in that order. It reads "dogs" as two
/// pieces.
Model masked_model();
Languages languages();
/// A model whose image features are `function`, and which reads text as `image_text_model` does.
Model model_of(const std::function<at::Tensor(const at::Tensor&)>& function);

/// Words are separated by single spaces.
Caption caption(const std::string& text);

/// Six images with two captions each. For a ranking objective, the class of each is its index.
Corpus corpus();
Batch batch(const std::vector<int64_t>& items, uint64_t seed = 0);

double cosine(const at::Tensor& a, const at::Tensor& b);

}  // namespace misrank::toys
