#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "misrank/text/cleaning.h"
#include "misrank/text/vocabulary.h"

namespace misrank {

/// Pairs of pieces that join, the first to be applied first.
using Merges = std::vector<std::pair<std::string, std::string>>;

/// GPT-2's byte-level tokenizer. It adds no special tokens.
std::shared_ptr<Tokenizer> make_byte_bpe(Vocabulary vocabulary, const Merges& merges, int64_t limit);

/// CLIP's byte-level tokenizer: lower case, between a start and an end token. Nothing follows the first end token,
/// where its causal text tower is read.
std::shared_ptr<Tokenizer> make_clip_bpe(Vocabulary vocabulary, const Merges& merges, int64_t limit, Cleaning cleaning);
/// CLIP's vocabulary, which follows from its merges.
Vocabulary clip_vocabulary(const Merges& merges);

/// Gemma's SentencePiece model as tokenizer.json holds it. It adds no special tokens and has no limit.
std::shared_ptr<Tokenizer> make_character_bpe(Vocabulary vocabulary, const Merges& merges);

}  // namespace misrank
