#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace misrank {

enum class Cleaning : uint8_t { none, albef, blip };

/// What those models' authors do to a caption before they tokenize it: they drop some punctuation, and keep 30 words.
/// Lower case is left to the tokenizer.
std::string clean_caption(std::string_view text, Cleaning kind);

}  // namespace misrank
