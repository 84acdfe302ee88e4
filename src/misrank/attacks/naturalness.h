#pragma once

// GBDA's two terms that keep a soft caption readable, as judged by a causal language model.

#include "misrank/attacks/soft_captions.h"

namespace misrank {

/// [vocabulary]: each token's inverse document frequency over the corpus's captions.
at::Tensor inverse_document_frequencies(const WordBridge::Reader& reader, const Corpus& corpus);

class Naturalness {
 public:
  /// Both are [captions].
  struct Terms {
    at::Tensor surprise;    // the mean negative log-likelihood of a token
    at::Tensor similarity;  // BERTScore's recall against the clean caption
  };

  /// `reader` is the language model's place in the bridge.
  Naturalness(const WordBridge& bridge, size_t reader, const SoftCaptions& captions, const at::Tensor& idf);

  Terms operator()(const at::Tensor& sample) const;

 private:
  at::Tensor surprise(const at::Tensor& states, const at::Tensor& sample) const;
  at::Tensor similarity(const at::Tensor& states) const;

  const WordBridge::Reader& model_;
  size_t reader_;
  const SoftCaptions& captions_;
  const Tokens& tokens_;
  at::Tensor clean_states_;  // unit rows
  at::Tensor weights_;       // [tokens]
};

}  // namespace misrank
