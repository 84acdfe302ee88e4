#pragma once

#include <memory>
#include <string_view>

#include "misrank/io/files.h"
#include "misrank/models/tokenizer.h"

namespace misrank {

/// How SentencePiece spells a space.
constexpr std::string_view space_mark = "▁";

void add_if_whole_word(std::string_view piece, int64_t id, std::map<std::string, int64_t>& words);

/// A SentencePiece model file as it stands. It adds no special tokens and has no limit.
std::shared_ptr<Tokenizer> make_sentencepiece(const fs::path& path);

struct SiglipTextOptions {
  int64_t length;
  int64_t end;
  int64_t padding;
  bool drop_punctuation;  // the first SigLIP does; SigLIP 2 does not
};

/// SigLIP's rules around `pieces`: lower case, as both generations were trained, an end token, and a fixed length.
std::shared_ptr<Tokenizer> make_siglip_tokenizer(std::shared_ptr<const Tokenizer> pieces,
                                                 const SiglipTextOptions& options);

}  // namespace misrank
