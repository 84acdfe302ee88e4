#include "misrank/text/unicode.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unicode/locid.h>
#include <unicode/normalizer2.h>
#include <unicode/uchar.h>
#include <unicode/unistr.h>
#include <unicode/utf8.h>

#include <algorithm>

namespace misrank {

std::vector<Character> characters_of(std::string_view text) {
  std::vector<Character> characters;
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
  for (size_t next = 0; next < text.size();) {
    const size_t begin = next;
    UChar32 code = 0;
    U8_NEXT_OR_FFFD(bytes, next, text.size(), code);  // NOLINT(bugprone-inc-dec-in-conditions): ICU's own macro
    characters.push_back({code, begin, next});
  }
  return characters;
}

void append_character(std::string& text, int32_t code) { icu::UnicodeString(code).toUTF8String(text); }

std::string to_lower(std::string_view text) {
  std::string lower;
  return icu::UnicodeString::fromUTF8(text).toLower(icu::Locale::getRoot()).toUTF8String(lower);
}

std::string composed(std::string_view text) {
  UErrorCode status = U_ZERO_ERROR;
  std::string result;
  return icu::Normalizer2::getNFCInstance(status)
      ->normalize(icu::UnicodeString::fromUTF8(text), status)
      .toUTF8String(result);
}

std::string loosely_spelled(std::string_view text) {
  UErrorCode status = U_ZERO_ERROR;
  std::string folded;
  icu::Normalizer2::getNFKCCasefoldInstance(status)
      ->normalize(icu::UnicodeString::fromUTF8(text), status)
      .toUTF8String(folded);
  std::string_view name = trimmed(folded);
  if (name.ends_with('.')) name.remove_suffix(1);
  return fmt::format("{}", fmt::join(split_on_spaces(name), " "));
}

bool is_utf8(std::string_view text) {
  std::string again;
  return icu::UnicodeString::fromUTF8(text).toUTF8String(again) == text;
}

std::string without_accents(std::string_view text) {
  UErrorCode status = U_ZERO_ERROR;
  std::string decomposed;
  icu::Normalizer2::getNFDInstance(status)
      ->normalize(icu::UnicodeString::fromUTF8(text), status)
      .toUTF8String(decomposed);
  std::string bare;
  for (const Character& character : characters_of(decomposed)) {
    if (u_charType(character.code) != U_NON_SPACING_MARK) append_character(bare, character.code);
  }
  return bare;
}

std::vector<std::string_view> split_on_spaces(std::string_view text) {
  std::vector<std::string_view> runs;
  size_t begin = 0;
  for (const Character& character : characters_of(text)) {
    if (u_isspace(character.code) == 0) continue;
    if (character.begin > begin) runs.push_back(text.substr(begin, character.begin - begin));
    begin = character.end;
  }
  if (begin < text.size()) runs.push_back(text.substr(begin));
  return runs;
}

std::string_view trimmed(std::string_view text) {
  const std::vector<std::string_view> runs = split_on_spaces(text);
  return runs.empty() ? std::string_view() : std::string_view(runs.front().begin(), runs.back().end());
}

bool is_lower_word(std::string_view text) {
  return !text.empty() &&
         std::ranges::all_of(characters_of(text), [](const Character& letter) { return u_islower(letter.code) != 0; });
}

}  // namespace misrank
