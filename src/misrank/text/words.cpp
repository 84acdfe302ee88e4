#include "misrank/text/words.h"

#include <unicode/uchar.h>

#include <algorithm>
#include <numeric>

#include "misrank/base/error.h"
#include "misrank/text/cleaning.h"
#include "misrank/text/unicode.h"

namespace misrank {
namespace {

bool is_letter_or_digit(const Character& character) { return u_isalnum(character.code) != 0; }

std::vector<std::string_view> word_runs(std::string_view text) {
  std::vector<std::string_view> runs = split_on_spaces(text);
  std::erase_if(runs,
                [](std::string_view run) { return std::ranges::none_of(characters_of(run), is_letter_or_digit); });
  return runs;
}

}  // namespace

Caption split_caption(const std::string& text) {
  Caption caption{text, {}};
  for (const std::string_view run : word_runs(text)) {
    const std::vector<Character> characters = characters_of(run);
    const size_t begin = std::ranges::find_if(characters, is_letter_or_digit)->begin;
    const size_t end = std::find_if(characters.rbegin(), characters.rend(), [](const Character& character) {
                         return is_letter_or_digit(character) || (U_GET_GC_MASK(character.code) & U_GC_M_MASK) != 0;
                       })->end;
    const size_t offset = run.data() - text.data();
    caption.words.push_back({offset + begin, offset + end, to_lower(run.substr(begin, end - begin))});
  }
  return caption;
}

Edits edits_between(const Caption& clean, const std::string& attacked) {
  const std::vector<Word> words = split_caption(attacked).words;
  if (words.size() != clean.words.size()) {
    throw InputError(R"(The attack turned "{}" into "{}". It may replace words, but not add or drop them.)", clean.text,
                     attacked);
  }
  Edits edits;
  for (int64_t i = 0; i < std::ssize(words); ++i) {
    if (words[i].lower != clean.words[i].lower) edits.push_back({i, words[i].lower});
  }
  return edits;
}

std::optional<Edits> edits_from_cleaned(const Caption& clean, const std::string& attacked) {
  const auto parts_of = [](const std::string& text) {
    return split_caption(clean_caption(text, Cleaning::albef)).words;
  };
  std::vector<std::string> given;
  for (const Word& word : split_caption(attacked).words) {
    for (const Word& part : parts_of(word.lower)) given.push_back(part.lower);
  }
  Edits edits;
  auto next = given.begin();
  for (int64_t i = 0; i < std::ssize(clean.words); ++i) {
    std::string replacement;
    bool changed = false;
    for (const Word& part : parts_of(clean.words[i].lower)) {  // a hyphenated word has several
      const bool cut = next == given.end();
      if (cut && given.size() < parts_of(clean.text).size()) return std::nullopt;
      changed |= !cut && *next != part.lower;
      replacement += (replacement.empty() ? "" : "-") + (cut ? part.lower : *next++);
    }
    if (changed) edits.push_back({i, replacement});
  }
  return next == given.end() ? std::optional(edits) : std::nullopt;
}

int64_t words_changed(const std::string& clean, const std::string& attacked) {
  if (clean == attacked) return 0;
  const std::vector<std::string_view> after = word_runs(attacked);
  std::vector<int64_t> distances(after.size() + 1);
  std::iota(distances.begin(), distances.end(), 0);
  for (const std::string_view word : word_runs(clean)) {
    int64_t diagonal = distances[0]++;
    for (size_t i = 1; i < distances.size(); ++i) {
      const int64_t replaced = diagonal + (word == after[i - 1] ? 0 : 1);
      diagonal = distances[i];
      distances[i] = std::min({replaced, distances[i] + 1, distances[i - 1] + 1});
    }
  }
  return distances.back();
}

}  // namespace misrank
