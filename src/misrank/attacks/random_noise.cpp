// The control: it spends the whole of both budgets, and looks at no model.

#include <ATen/ATen.h>

#include <set>

#include "misrank/attacks/attack.h"

namespace misrank {
namespace {

class RandomNoise final : public Attack {
 public:
  RandomNoise(const Plan& plan, const Context& context) : budget_(plan.budget) {
    if (!budget_.words.any()) return;
    std::set<std::string> words;
    for (int64_t item = 0; item < context.corpus.size; ++item) {
      for (const Caption& caption : context.corpus.captions(item)) {
        for (const Word& word : caption.words) words.insert(word.lower);
      }
    }
    words_.assign(words.begin(), words.end());
  }

  Proposal propose(Batch& batch) const override {
    Proposal proposal{batch.images + budget_.eps() * batch.draw(&Random::signs)};
    if (words_.size() < 2) return proposal;
    for (Query& query : batch.queries) {
      for (const Caption& caption : query.captions) proposal.edits.push_back(random_edits(caption, query.random));
    }
    return proposal;
  }

 private:
  Edits random_edits(const Caption& caption, Random& random) const {
    const int64_t count = std::ssize(caption.words);
    Edits edits;
    for (const int64_t word : random.choose(budget_.words.allowed(count), count)) {
      const std::string& drawn = words_[random.below(std::ssize(words_) - 1)];
      edits.push_back({word, drawn == caption.words[word].lower ? words_.back() : drawn});
    }
    return edits;
  }

  Budget budget_;
  std::vector<std::string> words_;
};

}  // namespace

AttackInfo random_noise() {
  return {
      .name = "random",
      .summary = "Moves every pixel by eps in a random direction, and swaps in random words from the data's captions.",
      .source = "a control for the other attacks",
      .levels = 8,
      .words = WordBudget("1"),
      .runs_models = false,
      .takes_gradients = false,
      .make = make_attack<RandomNoise>,
  };
}

}  // namespace misrank
