#pragma once

#include "misrank/attacks/attack.h"
#include "misrank/attacks/caption.h"
#include "misrank/models/model.h"

namespace misrank {

/// Lets models with different vocabularies read the same soft caption. It ranges over the whole words that are one
/// token for all of them, and each model mixes its own vectors for those words.
class WordBridge {
 public:
  struct Reader {
    const Model* model;
    const nn::Embedding* embedding;
    at::Tensor ids;  // [words]: its token for each word
    nn::Layer mix;   // [rows, words] weights to [rows, width]

    /// The tokens of the edited caption. A language model reads it in lower case and after a space, so that its first
    /// word is the same token as anywhere else.
    TokenIds read(const Caption& caption, const Edits& edits = {}) const;
  };

  /// A word of a caption that the bridge can change.
  struct Opening {
    int64_t word;                    // in the caption
    int64_t original;                // in the bridge
    std::vector<int64_t> positions;  // in each reader's tokens
  };

  /// Each model reads with its language model if that is causal, and otherwise with its text tower.
  explicit WordBridge(const std::vector<const Model*>& models);

  /// The surrogates in turn, and then the causal language model.
  explicit WordBridge(const Context& context);

  const std::vector<std::string>& words() const { return words_; }
  const std::vector<Reader>& readers() const { return readers_; }
  std::vector<Opening> openings(const Caption& caption) const;

 private:
  std::vector<std::string> words_;  // sorted
  std::vector<Reader> readers_;
};

}  // namespace misrank
