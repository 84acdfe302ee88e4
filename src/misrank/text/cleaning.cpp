#include "misrank/text/cleaning.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "misrank/text/unicode.h"

namespace misrank {

std::string clean_caption(std::string_view text, Cleaning kind) {
  if (kind == Cleaning::none) return std::string(text);
  const std::string_view dropped = kind == Cleaning::albef ? R"(,.'!?"()*#:;~)" : "";
  const std::string_view spaced = kind == Cleaning::albef ? "-/" : R"(.!"()*#:;~)";
  std::string cleaned;
  for (const char letter : text) {
    if (!dropped.contains(letter)) {
      cleaned += spaced.contains(letter) ? ' ' : letter;
    }
  }
  for (const std::string_view tag : {"<person>", "<PERSON>", "<Person>"}) {
    for (size_t at = 0; kind == Cleaning::albef && (at = cleaned.find(tag, at)) != std::string::npos;) {
      cleaned.replace(at, tag.size(), "person");
    }
  }
  std::vector<std::string_view> words = split_on_spaces(cleaned);
  words.resize(std::min<size_t>(words.size(), 30));
  return fmt::format("{}", fmt::join(words, " "));
}

}  // namespace misrank
