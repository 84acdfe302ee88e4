#pragma once

#include "misrank/load/model_files.h"
#include "misrank/text/bpe.h"

namespace misrank {

struct TokenizerFile {
  Vocabulary vocabulary;
  Merges merges = {};
};

/// Reads tokenizer.json or, in older folders, vocab.txt.
Vocabulary read_wordpiece_files(ModelFiles& files);

/// Reads tokenizer.json or, in older folders, vocab.json and merges.txt.
TokenizerFile read_bpe_files(ModelFiles& files);

/// Those, or OpenAI's list of merges, of which as many are used as give that many entries.
std::shared_ptr<Tokenizer> read_clip_tokenizer(ModelFiles& files, int64_t entries, int64_t limit, Cleaning cleaning);

/// Refuses a tokenizer with ids that the model has no vectors for, or that leaves more than `spare` vectors unused.
std::shared_ptr<const Tokenizer> fitted(std::shared_ptr<const Tokenizer> tokenizer, const ModelFiles& files,
                                        int64_t vocabulary, int64_t spare = INT64_MAX);

}  // namespace misrank
