#include "misrank/attacks/substitutes.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cctype>
#include <iterator>
#include <sstream>

namespace misrank {
namespace {

// For a word of several pieces.
constexpr int64_t most_pieces = 12;
constexpr int64_t choices_for_a_piece = 4;
constexpr int64_t most_combinations = 24;

/// The commonest English articles, pronouns, prepositions and the like. It has none that the papers' code would attack.
bool is_function_word(const std::string& word) {
  static const std::set<std::string> words = [] {
    std::istringstream list(
        "a an the this that these those either neither all any some both more most least other others another such "
        "same enough no none i me my mine myself we our ours ourselves you your yours yourself yourselves he him his "
        "himself she her hers herself it its itself they them their theirs themselves who whom whose which what "
        "whoever whatever anyone anything everyone everything nobody nothing something about above across after "
        "against along among around as at before behind below beside besides between beyond by down during except for "
        "from in into next of off on onto out over per through throughout to toward towards under until up upon with "
        "within without and or but nor yet if although unless whereas whether while than then thus hence however "
        "therefore when whenever where wherever why how here there am is are was were been being can cannot could may "
        "must would isn't aren't wasn't weren't hasn't haven't hadn't don't doesn't didn't couldn't won't wouldn't "
        "shouldn't it's she's you're not never already again almost also even ever just only now once too else s t d "
        "ll ve one back first");
    return std::set<std::string>(std::istream_iterator<std::string>(list), {});
  }();
  return words.contains(word);
}

}  // namespace

std::vector<Setting> with_substitute_settings(std::vector<Setting> own) {
  constexpr Concern captions = Concern::captions;
  own.insert(
      own.end(),
      {{"candidates", int64_t{10}, "the masked model's best predictions to try for a word", captions, 1, 1000},
       {"threshold", 0.3, "the least logit of such a prediction", captions, -1e6},
       {"max_tokens", int64_t{77}, "of a caption, for the masked model; later words stay", captions, 3, 512},
       {.name = "predictions",
        .default_value = "preceding",
        .help = "preceding: those for the token before, as in the retrieval papers' code; own: as in BERT-Attack",
        .concern = captions,
        .choices = {"preceding", "own"}}});
  return own;
}

Substitutes::Substitutes(const Model& masked, const Settings& settings)
    : model_(masked),
      settings_(settings),
      pieces_(masked.tokenizer->word_pieces()),
      whole_words_(masked.tokenizer->whole_words()) {}

bool Substitutes::is_word(const std::string& text) const {
  const auto plain = [](unsigned char letter) { return std::islower(letter) != 0 || std::isdigit(letter) != 0; };
  return !text.empty() && (std::ranges::all_of(text, plain) || whole_words_.contains(text)) && !is_function_word(text);
}

std::vector<std::string> Substitutes::spell(const at::Tensor& ids, const at::Tensor& logits) const {
  const auto id = ids.accessor<int64_t, 2>();
  std::vector<std::string> words((logits[0] >= settings_.number("threshold")).sum().item<int64_t>());
  for (int64_t i = 0; i < std::ssize(words); ++i) words[i] = pieces_[id[0][i]];
  if (ids.size(0) > 1) {
    // The first combinations in lexicographic order. The authors also keep those that make several words, which is over
    // the budget; the first piece's predictions above stand in for them.
    const int64_t pieces = std::min(ids.size(0), most_pieces);
    const int64_t choices = std::min(ids.size(1), choices_for_a_piece);
    for (int64_t combination = 0; combination < most_combinations; ++combination) {
      std::string word;
      int64_t rest = combination;
      for (int64_t piece = pieces - 1; piece >= 0; --piece, rest /= choices) {
        const std::string& text = pieces_[id[piece][rest % choices]];
        word.insert(0, piece == 0 ? text : text.starts_with("##") ? text.substr(2) : " " + text);
      }
      if (rest == 0) words.push_back(word);
    }
  }
  std::erase_if(words, [&](const std::string& word) { return !is_word(word); });
  return words;
}

std::vector<std::vector<std::vector<std::string>>> Substitutes::operator()(
    const std::vector<const Caption*>& captions) const {
  const int64_t limit = std::min(settings_.count("max_tokens"), model_.tokenizer->limit());
  // The retrieval papers' tokenizer writes no end token.
  const bool as_retrieval = settings_.choice("predictions") == "preceding";
  const TokenIds ends = model_.tokenize("");
  std::vector<TokenIds> texts;
  std::vector<std::vector<int64_t>> starts;  // of each word that is read, in its caption's tokens; and then their end
  for (const Caption* caption : captions) {
    TokenIds& ids = texts.emplace_back(1, ends.front());
    starts.emplace_back(1, 1);
    for (const Word& word : caption->words) {
      if (std::ssize(ids) == limit - 1) break;
      const TokenIds pieces = model_.tokenize(word.lower);
      ids.insert(ids.end(), pieces.begin() + 1, pieces.end() - 1);
      ids.resize(std::min(std::ssize(ids), limit - 1));
      starts.back().push_back(std::ssize(ids));
    }
    if (!as_retrieval) ids.push_back(ends.back());
  }

  const Tokens tokens(texts);
  const LanguageModel& language = *model_.language;
  const at::Tensor all = language.logits(language.states(language.embedding()(tokens.ids), tokens.sequences));
  const int64_t known = std::ssize(pieces_);
  const auto best = all.slice(1, 0, known).topk(std::min(settings_.count("candidates"), known), 1);
  const at::Tensor logits = std::get<0>(best).cpu();
  const at::Tensor ids = std::get<1>(best).cpu();

  const int64_t shift = as_retrieval ? 1 : 0;
  std::vector<std::vector<std::vector<std::string>>> found(captions.size());
  for (size_t i = 0; i < captions.size(); ++i) {
    found[i].resize(captions[i]->words.size());
    for (size_t word = 0; word + 1 < starts[i].size(); ++word) {
      const std::string& original = captions[i]->words[word].lower;
      const int64_t first = tokens.sequences.starts()[i] + starts[i][word] - shift;
      const int64_t count = starts[i][word + 1] - starts[i][word];
      if (count == 0 || is_function_word(original)) continue;
      found[i][word] = spell(ids.narrow(0, first, count), logits.narrow(0, first, count));
      std::erase(found[i][word], original);
    }
  }
  return found;
}

}  // namespace misrank
