#pragma once

#include <optional>

#include "misrank/attacks/substitutes.h"
#include "misrank/attacks/text_cache.h"

namespace misrank {

/// BERT-Attack's greedy search, over all the captions of a batch at once. The candidates, the order of the words and
/// every embedding are worked out once, however often it is run.
class WordSearch {
 public:
  /// Without `substitutes`, no word changes and no text is encoded.
  WordSearch(const std::optional<Substitutes>& substitutes, const Batch& batch, WordBudget budget, TextCache& encode);

  /// Raises each caption's divergence from its clean self.
  std::vector<Edits> away_from_clean() const;
  /// Lowers each caption's dot product with its row of `guides`.
  std::vector<Edits> away_from(const at::Tensor& guides) const;
  /// The same, but each change is the best among all the words that are left, whatever their importance.
  std::vector<Edits> furthest_from(const at::Tensor& guides) const;

 private:
  struct Choice {
    int64_t word;
    std::vector<std::string> candidates;
  };
  struct Subject {
    int64_t query;
    const Caption* caption;
    std::vector<Choice> choices;  // the most important word first
  };
  /// One caption's trials, [trials, width], to their losses.
  using Loss = std::function<at::Tensor(int64_t caption, const at::Tensor& trials)>;

  void order_by_importance();
  std::vector<Edits> search(const Loss& loss, bool all_words = false) const;

  WordBudget budget_;
  TextCache& encode_;
  std::vector<Subject> subjects_;
  at::Tensor clean_;
};

/// Nothing, if the plan changes no words.
std::optional<Substitutes> substitutes_for(const Plan& plan, const Context& context);

}  // namespace misrank
