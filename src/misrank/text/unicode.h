#pragma once

// All text is UTF-8.

#include <string>
#include <string_view>
#include <vector>

namespace misrank {

struct Character {
  int32_t code;  // U+FFFD for bytes that are not UTF-8
  size_t begin;
  size_t end;
};

std::vector<Character> characters_of(std::string_view text);
void append_character(std::string& text, int32_t code);

std::string to_lower(std::string_view text);
/// Normal form C.
std::string composed(std::string_view text);
/// What is left of a typed name without its case, the width of its letters, its spacing and a closing full stop.
std::string loosely_spelled(std::string_view text);
/// Decomposes letters, and drops their combining marks.
std::string without_accents(std::string_view text);

/// The runs of characters between white space.
std::vector<std::string_view> split_on_spaces(std::string_view text);

/// Without the white space at its ends.
std::string_view trimmed(std::string_view text);
bool is_utf8(std::string_view text);
/// Whether the text is lower-case letters and nothing else.
bool is_lower_word(std::string_view text);

}  // namespace misrank
