#include "misrank/text/sentencepiece.h"

#include <fmt/ranges.h>
#include <sentencepiece_processor.h>

#include "misrank/base/error.h"
#include "misrank/text/unicode.h"
#include "misrank/text/vocabulary.h"

namespace misrank {
namespace {

class SentencePiece final : public Tokenizer {
 public:
  explicit SentencePiece(const fs::path& path) {
    if (!processor_.LoadFromSerializedProto(read_file(path)).ok()) {
      throw InputError("{}: is not a SentencePiece model. Delete it, and download or save it again.", path.string());
    }
  }

  TokenIds encode(const std::string& text) const override {
    const std::vector<int> ids = processor_.EncodeAsIds(text);
    return {ids.begin(), ids.end()};
  }

  std::map<std::string, int64_t> whole_words() const override {
    std::map<std::string, int64_t> words;
    for (int id = 0; id < processor_.GetPieceSize(); ++id) add_if_whole_word(processor_.IdToPiece(id), id, words);
    return words;
  }

  int64_t id(const std::string& token) const override {
    const int found = processor_.PieceToId(token);
    if (processor_.IdToPiece(found) != token) throw missing_token(token);
    return found;
  }

  int64_t size() const override { return processor_.GetPieceSize(); }

 private:
  sentencepiece::SentencePieceProcessor processor_;
};

class SiglipTokenizer final : public Tokenizer {
 public:
  SiglipTokenizer(std::shared_ptr<const Tokenizer> pieces, const SiglipTextOptions& options)
      : pieces_(std::move(pieces)), options_(options) {}

  TokenIds encode(const std::string& text) const override {
    std::string canonical = to_lower(text);
    if (options_.drop_punctuation) {
      std::erase_if(canonical, [](unsigned char byte) { return byte < 128 && std::ispunct(byte) != 0; });
      canonical = fmt::format("{}", fmt::join(split_on_spaces(canonical), " "));
    }
    TokenIds ids = pieces_->encode(canonical);
    ids.resize(std::min(std::ssize(ids), options_.length - 1));
    ids.push_back(options_.end);
    ids.resize(options_.length, options_.padding);
    return ids;
  }

  std::map<std::string, int64_t> whole_words() const override { return pieces_->whole_words(); }
  int64_t id(const std::string& token) const override { return pieces_->id(token); }
  int64_t size() const override { return pieces_->size(); }

 private:
  std::shared_ptr<const Tokenizer> pieces_;
  SiglipTextOptions options_;
};

}  // namespace

void add_if_whole_word(std::string_view piece, int64_t id, std::map<std::string, int64_t>& words) {
  if (!piece.starts_with(space_mark)) return;
  const std::string_view word = piece.substr(space_mark.size());
  if (is_lower_word(word)) words.emplace(word, id);
}

std::shared_ptr<Tokenizer> make_sentencepiece(const fs::path& path) { return std::make_shared<SentencePiece>(path); }

std::shared_ptr<Tokenizer> make_siglip_tokenizer(std::shared_ptr<const Tokenizer> pieces,
                                                 const SiglipTextOptions& options) {
  return std::make_shared<SiglipTokenizer>(std::move(pieces), options);
}

}  // namespace misrank
