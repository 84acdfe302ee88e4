#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "misrank/base/error.h"
#include "misrank/models/tokenizer.h"

namespace misrank {

InputError missing_token(const std::string& token);

struct Vocabulary {
  std::unordered_map<std::string, int64_t> pieces;
  /// Tokens such as [MASK], which are taken from the text as they stand, before any other rule.
  std::unordered_map<std::string, int64_t> added = {};

  /// Throws an InputError if there is no such token.
  int64_t id(const std::string& token) const;
  int64_t size() const;

  /// Takes out the added tokens, and gives the text between them to `encode`.
  TokenIds encode_around_added(std::string_view text,
                               const std::function<void(std::string_view, TokenIds&)>& encode) const;
};

}  // namespace misrank
