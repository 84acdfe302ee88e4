#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace misrank {

/// A run of non-space characters with a letter or digit in it, less any punctuation at its ends.
struct Word {
  size_t begin = 0;  // bytes into the caption
  size_t end = 0;
  std::string lower;
};

struct WordEdit {
  int64_t word = 0;
  std::string replacement;  // one word, in lower case
};

/// The changes to one caption, the strongest first.
using Edits = std::vector<WordEdit>;

struct Caption {
  std::string text;
  std::vector<Word> words;
  std::vector<std::string> paraphrases = {};

  /// The text with the replacements spliced in. Spacing, punctuation and an initial capital stay.
  std::string with(const Edits& edits) const;
  /// The same caption with every word in lower case.
  Caption lowered() const;
};

}  // namespace misrank
