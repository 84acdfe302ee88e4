#include "misrank/attacks/caption.h"

#include <algorithm>
#include <cctype>

namespace misrank {

std::string Caption::with(const Edits& edits) const {
  Edits from_the_end = edits;
  std::ranges::sort(from_the_end, std::greater(), &WordEdit::word);
  std::string result = text;
  for (const WordEdit& edit : from_the_end) {
    const Word& word = words.at(edit.word);
    result.replace(word.begin, word.end - word.begin, edit.replacement);
    if (std::isupper(static_cast<unsigned char>(text[word.begin])) != 0) {
      result[word.begin] = static_cast<char>(std::toupper(static_cast<unsigned char>(result[word.begin])));
    }
  }
  return result;
}

Caption Caption::lowered() const {
  Caption result;
  size_t copied = 0;
  for (const Word& word : words) {
    result.text.append(text, copied, word.begin - copied);
    result.words.push_back({result.text.size(), result.text.size() + word.lower.size(), word.lower});
    result.text += word.lower;
    copied = word.end;
  }
  result.text.append(text, copied);
  return result;
}

}  // namespace misrank
