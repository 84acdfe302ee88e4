#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "misrank/nn/sequences.h"

namespace misrank {

using TokenIds = std::vector<int64_t>;

/// The token ids of several texts, end to end.
struct Tokens {
  explicit Tokens(const std::vector<TokenIds>& texts);

  at::Tensor ids;  // int64 [tokens]
  nn::Sequences sequences;
};

class Tokenizer {
 public:
  virtual ~Tokenizer() = default;

  /// The ids that the model reads: with its special tokens, cut to its limit, and padded if it always reads that many.
  virtual TokenIds encode(const std::string& text) const = 0;
  /// The words of lower-case letters that are one token after a space, with their ids.
  virtual std::map<std::string, int64_t> whole_words() const = 0;
  /// Of one token, such as "[MASK]". Throws an InputError if there is none.
  virtual int64_t id(const std::string& token) const = 0;
  /// Each id's spelling, for a vocabulary in which ## marks the rest of a word; empty for any other.
  virtual std::vector<std::string> word_pieces() const { return {}; }
  /// No text has more tokens than this.
  virtual int64_t limit() const { return INT64_MAX; }
  /// One more than the largest id.
  virtual int64_t size() const = 0;
};

}  // namespace misrank
