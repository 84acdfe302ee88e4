#include "misrank/attacks/word_search.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <span>

#include "misrank/base/progress.h"

namespace misrank {

std::optional<Substitutes> substitutes_for(const Plan& plan, const Context& context) {
  if (!plan.budget.words.any()) return std::nullopt;
  return Substitutes(context.languages.masked, plan.settings);
}

WordSearch::WordSearch(const std::optional<Substitutes>& substitutes, const Batch& batch, WordBudget budget,
                       TextCache& encode)
    : budget_(budget), encode_(encode) {
  std::vector<const Caption*> captions;
  for (int64_t query = 0; query < std::ssize(batch.queries); ++query) {
    for (const Caption& caption : batch.queries[query].captions) {
      subjects_.push_back({query, &caption, {}});
      captions.push_back(&caption);
    }
  }
  if (!substitutes) return;
  const auto candidates = (*substitutes)(captions);
  for (size_t i = 0; i < captions.size(); ++i) {
    for (int64_t word = 0; word < std::ssize(candidates[i]); ++word) {
      if (!candidates[i][word].empty()) subjects_[i].choices.push_back({word, candidates[i][word]});
    }
  }
  clean_ = encode(captions_of(batch));
  order_by_importance();
}

/// A word matters by how far the caption's embedding moves without it.
void WordSearch::order_by_importance() {
  std::vector<TextCache::Key> masked;
  std::vector<int64_t> owners;
  for (int64_t i = 0; i < std::ssize(subjects_); ++i) {
    for (const Choice& choice : subjects_[i].choices) {
      masked.emplace_back(subjects_[i].query, subjects_[i].caption->with({{choice.word, "[UNK]"}}));
      owners.push_back(i);
    }
  }
  if (masked.empty()) return;
  const at::Tensor moves =
      divergence(nn::select_rows(clean_, at::tensor(owners)), encode_(masked), encode_.widths()).cpu();
  int64_t row = 0;
  for (Subject& subject : subjects_) {
    std::map<int64_t, double> importance;
    for (const Choice& choice : subject.choices) importance[choice.word] = moves[row++].item<double>();
    std::ranges::stable_sort(subject.choices, std::greater(),
                             [&](const Choice& choice) { return importance.at(choice.word); });
  }
}

std::vector<Edits> WordSearch::search(const Loss& loss, bool all_words) const {
  std::vector<Edits> edits(subjects_.size());
  // In each round, every caption with budget left tries the candidates for its next word, or for all that it has not
  // changed, against leaving them.
  for (size_t round = 0;; ++round) {
    console().check_interrupt();
    std::map<int64_t, Edits> options;  // of each such caption
    std::vector<TextCache::Key> trials;
    for (int64_t i = 0; i < std::ssize(subjects_); ++i) {
      const auto& [query, caption, choices] = subjects_[i];
      if (round >= choices.size() || std::ssize(edits[i]) == budget_.allowed(std::ssize(caption->words))) continue;
      trials.emplace_back(query, caption->with(edits[i]));
      Edits& own = options[i];
      for (const Choice& choice : all_words ? std::span(choices) : std::span(choices).subspan(round, 1)) {
        if (std::ranges::contains(edits[i], choice.word, &WordEdit::word)) continue;
        for (const std::string& candidate : choice.candidates) {
          Edits trial = edits[i];
          trial.push_back(own.emplace_back(WordEdit{choice.word, candidate}));
          trials.emplace_back(query, caption->with(trial));
        }
      }
    }
    if (options.empty()) return edits;

    const at::Tensor rows = encode_(trials);
    int64_t first = 0;
    for (const auto& [i, own] : options) {
      const int64_t count = 1 + std::ssize(own);
      const auto best = loss(i, rows.narrow(0, first, count)).argmax().item<int64_t>();
      if (best > 0) edits[i].push_back(own[best - 1]);
      first += count;
    }
  }
}

std::vector<Edits> WordSearch::away_from_clean() const {
  return search([&](int64_t i, const at::Tensor& trials) { return divergence(clean_[i], trials, encode_.widths()); });
}

std::vector<Edits> WordSearch::away_from(const at::Tensor& guides) const {
  return search([&](int64_t i, const at::Tensor& trials) { return -(trials * guides[i]).sum(1); });
}

std::vector<Edits> WordSearch::furthest_from(const at::Tensor& guides) const {
  return search([&](int64_t i, const at::Tensor& trials) { return -(trials * guides[i]).sum(1); }, true);
}

}  // namespace misrank
