#pragma once

#include <set>
#include <string>
#include <vector>

#include "misrank/attacks/attack.h"

namespace misrank {

/// The settings of `Substitutes`, for the attacks that use it.
std::vector<Setting> with_substitute_settings(std::vector<Setting> own);

/// BERT-Attack's candidates: the words that a masked language model offers when it reads the whole, unmasked caption.
class Substitutes {
 public:
  Substitutes(const Model& masked, const Settings& settings);

  /// For each caption and each of its words. A function word has none, and is none.
  std::vector<std::vector<std::vector<std::string>>> operator()(const std::vector<const Caption*>& captions) const;

 private:
  /// From the best predictions for each piece of a word, [pieces, candidates].
  std::vector<std::string> spell(const at::Tensor& ids, const at::Tensor& logits) const;
  bool is_word(const std::string& text) const;

  const Model& model_;
  const Settings& settings_;
  std::vector<std::string> pieces_;
  std::map<std::string, int64_t> whole_words_;
};

}  // namespace misrank
