#include "misrank/text/wordpiece.h"

#include <unicode/uchar.h>

#include <algorithm>

#include "misrank/text/unicode.h"

namespace misrank {
namespace {

bool is_chinese(int32_t code) {
  constexpr std::array<std::pair<int32_t, int32_t>, 7> blocks{{{0x3400, 0x4DBF},
                                                               {0x4E00, 0x9FFF},
                                                               {0xF900, 0xFAFF},
                                                               {0x20000, 0x2A6DF},
                                                               {0x2A700, 0x2B81F},
                                                               {0x2B920, 0x2CEAF},
                                                               {0x2F800, 0x2FA1F}}};
  return std::ranges::any_of(blocks, [&](const auto& block) { return code >= block.first && code <= block.second; });
}

bool is_dropped(int32_t code) {
  if (code == '\t' || code == '\n' || code == '\r') return false;
  return code == 0xFFFD || (U_GET_GC_MASK(code) & (U_GC_CC_MASK | U_GC_CF_MASK | U_GC_CO_MASK)) != 0;
}

bool is_punctuation(int32_t code) { return (code < 128 ? std::ispunct(code) : u_ispunct(code)) != 0; }

class WordPiece final : public Tokenizer {
 public:
  WordPiece(Vocabulary vocabulary, const WordPieceOptions& options)
      : vocabulary_(std::move(vocabulary)),
        options_(options),
        unknown_(vocabulary_.id("[UNK]")),
        start_(vocabulary_.id("[CLS]")),
        end_(vocabulary_.id("[SEP]")) {}

  TokenIds encode(const std::string& text) const override {
    TokenIds ids = vocabulary_.encode_around_added(clean_caption(text, options_.cleaning),
                                                   [&](std::string_view part, TokenIds& output) {
                                                     const std::string spaced = separate(part);
                                                     for (const std::string_view word : split_on_spaces(spaced)) {
                                                       add_pieces(word, output);
                                                     }
                                                   });
    ids.insert(ids.begin(), start_);
    ids.resize(std::min(std::ssize(ids), options_.limit - (options_.end_token ? 1 : 0)));
    if (options_.end_token) ids.push_back(end_);
    return ids;
  }

  std::map<std::string, int64_t> whole_words() const override {
    std::map<std::string, int64_t> words;
    for (const auto& [piece, id] : vocabulary_.pieces) {
      if (is_lower_word(piece)) words[piece] = id;
    }
    return words;
  }

  std::vector<std::string> word_pieces() const override {
    std::vector<std::string> spellings(size());
    for (const auto& [piece, id] : vocabulary_.pieces) spellings[id] = piece;
    return spellings;
  }

  int64_t limit() const override { return options_.limit; }
  int64_t id(const std::string& token) const override { return vocabulary_.id(token); }
  int64_t size() const override { return vocabulary_.size(); }

 private:
  /// Normalises the text, and puts spaces around punctuation and Chinese characters.
  std::string separate(std::string_view text) const {
    std::string cleaned;
    for (const Character& character : characters_of(text)) {
      if (!is_dropped(character.code)) append_character(cleaned, character.code);
    }
    if (options_.strip_accents) cleaned = without_accents(cleaned);
    std::string spaced;
    for (const auto& [code, begin, end] : characters_of(cleaned)) {
      const std::string character = cleaned.substr(begin, end - begin);
      const bool alone = is_punctuation(code) || (options_.split_chinese && is_chinese(code));
      // BERT lowers each character by itself, so a final sigma is not treated specially.
      spaced += alone ? " " + character + " " : options_.lower_case ? to_lower(character) : character;
    }
    return spaced;
  }

  /// The longest known piece again and again, or one [UNK] for the whole word.
  void add_pieces(std::string_view word, TokenIds& ids) const {
    constexpr size_t longest_word = 100;
    const std::vector<Character> characters = characters_of(word);
    const size_t before = ids.size();
    for (size_t first = 0, count = 0; first < characters.size(); first += count) {
      for (count = characters.size() > longest_word ? 0 : characters.size() - first; count > 0; --count) {
        const size_t begin = characters[first].begin;
        const std::string piece(word.substr(begin, characters[first + count - 1].end - begin));
        const auto found = vocabulary_.pieces.find(first == 0 ? piece : "##" + piece);
        if (found == vocabulary_.pieces.end()) continue;
        ids.push_back(found->second);
        break;
      }
      if (count == 0) {
        ids.resize(before);
        ids.push_back(unknown_);
        return;
      }
    }
  }

  Vocabulary vocabulary_;
  WordPieceOptions options_;
  int64_t unknown_;
  int64_t start_;
  int64_t end_;
};

}  // namespace

std::shared_ptr<Tokenizer> make_wordpiece(Vocabulary vocabulary, const WordPieceOptions& options) {
  return std::make_shared<WordPiece>(std::move(vocabulary), options);
}

}  // namespace misrank
