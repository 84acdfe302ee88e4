#include "misrank/text/bpe.h"

#include <fmt/format.h>
#include <unicode/regex.h>

#include <array>
#include <queue>

#include "misrank/text/sentencepiece.h"
#include "misrank/text/unicode.h"

namespace misrank {
namespace {

class Merger {
 public:
  Merger(const Vocabulary& vocabulary, const Merges& merges) {
    rules_.reserve(merges.size());
    for (const auto& [left, right] : merges) {
      rules_.try_emplace(key(vocabulary.id(left), vocabulary.id(right)),
                         Rule{std::ssize(rules_), vocabulary.id(left + right)});
    }
  }

  /// Applies the earliest rule at its leftmost place until none is left, and appends the result to `output`.
  void merge(TokenIds ids, TokenIds& output) const {
    constexpr int64_t gone = -1;
    const int64_t count = std::ssize(ids);
    std::vector<int64_t> next(count);
    std::vector<int64_t> previous(count);
    using Candidate = std::pair<int64_t, int64_t>;  // rank and place
    std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
    const auto rule_at = [&](int64_t place) -> const Rule* {
      if (place < 0 || ids[place] == gone || next[place] == count) return nullptr;
      const auto found = rules_.find(key(ids[place], ids[next[place]]));
      return found == rules_.end() ? nullptr : &found->second;
    };
    const auto consider = [&](int64_t place) {
      if (const Rule* rule = rule_at(place)) candidates.emplace(rule->rank, place);
    };
    for (int64_t place = 0; place < count; ++place) {
      next[place] = place + 1;
      previous[place] = place - 1;
      consider(place);
    }
    while (!candidates.empty()) {
      const auto [rank, place] = candidates.top();
      candidates.pop();
      const Rule* rule = rule_at(place);
      if (rule == nullptr || rule->rank != rank) continue;
      ids[place] = rule->joined;
      ids[next[place]] = gone;
      next[place] = next[next[place]];
      if (next[place] < count) previous[next[place]] = place;
      consider(previous[place]);
      consider(place);
    }
    for (int64_t place = 0; place < count; place = next[place]) output.push_back(ids[place]);
  }

 private:
  struct Rule {
    int64_t rank;
    int64_t joined;
  };
  static int64_t key(int64_t left, int64_t right) { return left << 32 | right; }

  std::unordered_map<int64_t, Rule> rules_;
};

constexpr const char* clip_start = "<|startoftext|>";
constexpr const char* clip_end = "<|endoftext|>";
constexpr const char* clip_word_end = "</w>";

bool is_printable(int byte) { return (byte > 32 && byte < 127) || (byte > 160 && byte != 173); }

/// A byte-level vocabulary spells a printable byte as itself, and the others as U+0100 onward.
std::array<std::string, 256> byte_spellings() {
  std::array<std::string, 256> spellings;
  for (int byte = 0, spare = 256; byte < 256; ++byte) {
    append_character(spellings[byte], is_printable(byte) ? byte : spare++);
  }
  return spellings;
}

/// What GPT-2's and CLIP's tokenizers share.
class ByteBpe : public Tokenizer {
 public:
  /// `pattern` finds the words. A whole word's piece has `before` in front of it, and `after` behind.
  ByteBpe(Vocabulary vocabulary, const Merges& merges, int64_t limit, const char* pattern, std::string before,
          std::string after)
      : vocabulary_(std::move(vocabulary)),
        merger_(vocabulary_, merges),
        limit_(limit),
        before_(std::move(before)),
        after_(std::move(after)) {
    const std::array<std::string, 256> spellings = byte_spellings();
    for (int byte = 0; byte < 256; ++byte) {
      byte_ids_[byte] = vocabulary_.id(spellings[byte]);
      last_byte_ids_[byte] = vocabulary_.id(spellings[byte] + after_);
      bytes_[characters_of(spellings[byte])[0].code] = static_cast<char>(byte);
    }
    UErrorCode status = U_ZERO_ERROR;
    pattern_.reset(icu::RegexPattern::compile(pattern, 0, status));
  }

  TokenIds encode(const std::string& text) const override {
    TokenIds ids = vocabulary_.encode_around_added(text, [&](std::string_view part, TokenIds& output) {
      UErrorCode status = U_ZERO_ERROR;
      const icu::UnicodeString input = icu::UnicodeString::fromUTF8(part);
      const std::unique_ptr<icu::RegexMatcher> matcher(pattern_->matcher(input, status));
      while (matcher->find() != 0) {
        std::string word;
        TokenIds bytes;
        for (const unsigned char byte : matcher->group(status).toUTF8String(word)) bytes.push_back(byte_ids_[byte]);
        bytes.back() = last_byte_ids_[static_cast<unsigned char>(word.back())];
        merger_.merge(bytes, output);
      }
    });
    ids.resize(std::min(std::ssize(ids), limit_));
    return ids;
  }

  std::map<std::string, int64_t> whole_words() const override {
    std::map<std::string, int64_t> words;
    for (const auto& [piece, id] : vocabulary_.pieces) {
      std::string text;
      for (const Character& character : characters_of(piece)) {
        text += bytes_.contains(character.code) ? bytes_.at(character.code) : '?';
      }
      if (!text.starts_with(before_) || !text.ends_with(after_)) continue;
      text = text.substr(before_.size(), text.size() - before_.size() - after_.size());
      if (is_lower_word(text)) words[text] = id;
    }
    return words;
  }

  int64_t id(const std::string& token) const override { return vocabulary_.id(token); }
  int64_t size() const override { return vocabulary_.size(); }

 private:
  Vocabulary vocabulary_;
  Merger merger_;
  int64_t limit_;
  std::string before_;
  std::string after_;
  std::array<int64_t, 256> byte_ids_{};
  std::array<int64_t, 256> last_byte_ids_{};
  std::unordered_map<int32_t, char> bytes_;
  std::unique_ptr<icu::RegexPattern> pattern_;
};

class ClipBpe final : public ByteBpe {
 public:
  ClipBpe(Vocabulary vocabulary, const Merges& merges, int64_t limit, Cleaning cleaning)
      : ByteBpe(std::move(vocabulary), merges, std::max<int64_t>(limit - 2, 0),
                R"('s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+)", "", clip_word_end),
        start_(ByteBpe::id(clip_start)),
        end_(ByteBpe::id(clip_end)),
        cleaning_(cleaning) {}

  TokenIds encode(const std::string& text) const override {
    TokenIds ids = ByteBpe::encode(to_lower(composed(clean_caption(text, cleaning_))));
    ids.erase(std::ranges::find(ids, end_), ids.end());
    ids.insert(ids.begin(), start_);
    ids.push_back(end_);
    return ids;
  }

 private:
  int64_t start_;
  int64_t end_;
  Cleaning cleaning_;
};

class CharacterBpe final : public Tokenizer {
 public:
  CharacterBpe(Vocabulary vocabulary, const Merges& merges)
      : vocabulary_(std::move(vocabulary)), merger_(vocabulary_, merges) {}

  TokenIds encode(const std::string& text) const override {
    return vocabulary_.encode_around_added(text, [&](std::string_view part, TokenIds& output) {
      TokenIds ids;
      for (const auto& [code, begin, end] : characters_of(part)) {
        const std::string piece(code == ' ' ? space_mark : part.substr(begin, end - begin));
        if (vocabulary_.pieces.contains(piece)) {
          ids.push_back(vocabulary_.id(piece));
        } else {
          for (const unsigned char byte : piece) ids.push_back(vocabulary_.id(fmt::format("<0x{:02X}>", byte)));
        }
      }
      merger_.merge(ids, output);
    });
  }

  std::map<std::string, int64_t> whole_words() const override {
    std::map<std::string, int64_t> words;
    for (const auto& [piece, id] : vocabulary_.pieces) add_if_whole_word(piece, id, words);
    return words;
  }

  int64_t id(const std::string& token) const override { return vocabulary_.id(token); }
  int64_t size() const override { return vocabulary_.size(); }

 private:
  Vocabulary vocabulary_;
  Merger merger_;
};

}  // namespace

std::shared_ptr<Tokenizer> make_byte_bpe(Vocabulary vocabulary, const Merges& merges, int64_t limit) {
  constexpr const char* words = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
  return std::make_shared<ByteBpe>(std::move(vocabulary), merges, limit, words, " ", "");
}

std::shared_ptr<Tokenizer> make_clip_bpe(Vocabulary vocabulary, const Merges& merges, int64_t limit,
                                         Cleaning cleaning) {
  vocabulary.added = {{clip_start, vocabulary.id(clip_start)}, {clip_end, vocabulary.id(clip_end)}};
  return std::make_shared<ClipBpe>(std::move(vocabulary), merges, limit, cleaning);
}

Vocabulary clip_vocabulary(const Merges& merges) {
  Vocabulary vocabulary;
  int64_t next = 0;
  const std::array<std::string, 256> spellings = byte_spellings();
  for (const char* suffix : {"", clip_word_end}) {
    for (const bool printable : {true, false}) {
      for (int byte = 0; byte < 256; ++byte) {
        if (is_printable(byte) == printable) vocabulary.pieces[spellings[byte] + suffix] = next++;
      }
    }
  }
  for (const auto& [left, right] : merges) vocabulary.pieces[left + right] = next++;
  for (const char* token : {clip_start, clip_end}) vocabulary.pieces[token] = next++;
  return vocabulary;
}

std::shared_ptr<Tokenizer> make_character_bpe(Vocabulary vocabulary, const Merges& merges) {
  return std::make_shared<CharacterBpe>(std::move(vocabulary), merges);
}

}  // namespace misrank
