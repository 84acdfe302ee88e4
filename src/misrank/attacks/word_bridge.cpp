#include "misrank/attacks/word_bridge.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "misrank/base/error.h"

namespace misrank {
namespace {

bool is_causal(const Model& model) { return model.language != nullptr && model.language->causal(); }

/// The one position at which two texts' tokens differ, if there is exactly one.
std::optional<int64_t> only_difference(const TokenIds& a, const TokenIds& b) {
  if (a.size() != b.size()) return std::nullopt;
  const auto [in_a, in_b] = std::ranges::mismatch(a, b);
  if (in_a == a.end() || !std::equal(in_a + 1, a.end(), in_b + 1)) return std::nullopt;
  return in_a - a.begin();
}

std::vector<const Model*> readers_in(const Context& context) {
  std::vector<const Model*> models;
  models.reserve(context.surrogates.size() + 1);
  for (const Surrogate& surrogate : context.surrogates) models.push_back(&surrogate.model());
  models.push_back(&context.languages.causal);
  return models;
}

}  // namespace

WordBridge::WordBridge(const Context& context) : WordBridge(readers_in(context)) {}

TokenIds WordBridge::Reader::read(const Caption& caption, const Edits& edits) const {
  return model->tokenize(is_causal(*model) ? " " + caption.lowered().with(edits) : caption.with(edits));
}

WordBridge::WordBridge(const std::vector<const Model*>& models) {
  std::vector<std::map<std::string, int64_t>> vocabularies;
  vocabularies.reserve(models.size());
  for (const Model* model : models) vocabularies.push_back(model->tokenizer->whole_words());
  for (const auto& entry : vocabularies.front()) {
    if (std::ranges::all_of(vocabularies, [&](const auto& other) { return other.contains(entry.first); })) {
      words_.push_back(entry.first);
    }
  }
  if (words_.size() < 2) {
    throw InputError(
        "{} and {} share no whole words, so no caption could change. Use a --fluency-model for the same language.",
        models.front()->name, models.back()->name);
  }
  for (size_t i = 0; i < models.size(); ++i) {
    TokenIds ids;
    for (const std::string& word : words_) ids.push_back(vocabularies[i].at(word));
    const Model& model = *models[i];
    const nn::Embedding& embedding = is_causal(model) ? model.language->embedding() : model.text->embedding();
    readers_.push_back({&model, &embedding, at::tensor(ids), embedding.mixer(at::tensor(ids))});
  }
}

std::vector<WordBridge::Opening> WordBridge::openings(const Caption& caption) const {
  std::vector<TokenIds> clean;
  clean.reserve(readers_.size());
  for (const Reader& reader : readers_) clean.push_back(reader.read(caption));
  const size_t fewest_tokens = std::ranges::min(clean, {}, &TokenIds::size).size();

  // A word's position is found by trying another word in its place, which works with any tokenizer.
  std::vector<Opening> found;
  for (int64_t word = 0; word < static_cast<int64_t>(std::min(caption.words.size(), fewest_tokens)); ++word) {
    const auto entry = std::ranges::lower_bound(words_, caption.words[word].lower);
    if (entry == words_.end() || *entry != caption.words[word].lower) continue;
    Opening opening{word, entry - words_.begin(), {}};
    const Edits trial{{word, words_[opening.original == 0 ? 1 : 0]}};
    for (size_t i = 0; i < readers_.size(); ++i) {
      const auto position = only_difference(clean[i], readers_[i].read(caption, trial));
      if (!position || clean[i][*position] != readers_[i].ids[opening.original].item<int64_t>()) break;
      opening.positions.push_back(*position);
    }
    if (opening.positions.size() == readers_.size()) found.push_back(opening);
  }
  return found;
}

}  // namespace misrank
