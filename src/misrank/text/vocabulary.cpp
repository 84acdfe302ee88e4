#include "misrank/text/vocabulary.h"

#include <algorithm>

namespace misrank {

InputError missing_token(const std::string& token) {
  return InputError("The tokenizer's vocabulary has no token '{}'. Save the tokenizer with the model again.", token);
}

int64_t Vocabulary::id(const std::string& token) const {
  if (pieces.contains(token)) return pieces.at(token);
  if (added.contains(token)) return added.at(token);
  throw missing_token(token);
}

int64_t Vocabulary::size() const {
  int64_t largest = -1;
  for (const auto* table : {&pieces, &added}) {
    for (const auto& [token, id] : *table) largest = std::max(largest, id);
  }
  return largest + 1;
}

TokenIds Vocabulary::encode_around_added(std::string_view text,
                                         const std::function<void(std::string_view, TokenIds&)>& encode) const {
  TokenIds ids;
  size_t begin = 0;
  for (size_t at = 0; at < text.size();) {
    std::string_view longest;
    for (const auto& [token, id] : added) {
      if (token.size() > longest.size() && text.substr(at).starts_with(token)) longest = token;
    }
    if (longest.empty()) {
      ++at;
      continue;
    }
    encode(text.substr(begin, at - begin), ids);
    ids.push_back(added.at(std::string(longest)));
    begin = at += longest.size();
  }
  encode(text.substr(begin), ids);
  return ids;
}

}  // namespace misrank
