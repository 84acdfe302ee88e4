#pragma once

#include <memory>

#include "misrank/text/cleaning.h"
#include "misrank/text/vocabulary.h"

namespace misrank {

struct WordPieceOptions {
  bool lower_case = true;
  bool strip_accents = true;
  bool split_chinese = true;
  int64_t limit = 512;  // tokens, with [CLS] and [SEP]
  bool end_token = true;
  Cleaning cleaning = Cleaning::none;
};

/// BERT's tokenizer.
std::shared_ptr<Tokenizer> make_wordpiece(Vocabulary vocabulary, const WordPieceOptions& options);

}  // namespace misrank
