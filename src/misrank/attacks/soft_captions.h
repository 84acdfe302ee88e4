#pragma once

#include "misrank/attacks/attack.h"
#include "misrank/attacks/word_bridge.h"

namespace misrank {

/// All the captions of a batch as Gumbel-softmax distributions: logits over the bridge's words at each open word.
class SoftCaptions {
 public:
  struct Options {
    double initial_logit;  // of the original word; the others start at 0
    double temperature;
    double learning_rate;
    double momentum = 0;  // of RMSProp
    bool adam = false;    // in place of that
  };

  SoftCaptions(const WordBridge& bridge, std::vector<Query>& queries, Options options);

  int64_t open_words() const { return std::ssize(slots_); }
  /// A reader's tokens for the clean captions, and the rows of those that are open.
  const Tokens& tokens(size_t reader) const { return tokens_[reader]; }
  at::Tensor open_rows(size_t reader) const;

  /// Draws [open words, bridge words] weights, which gradients can be taken with respect to.
  at::Tensor sample();
  /// What a reader sees of a sample: [tokens, width].
  at::Tensor vectors(size_t reader, const at::Tensor& sample) const;
  /// Turns the gradient with respect to a sample into that with respect to the logits.
  at::Tensor slope(const at::Tensor& sample, const at::Tensor& gradient) const;
  /// One step of the optimiser up such a slope.
  void ascend(const at::Tensor& slope);
  /// Returns the weakest open words to their originals for good. `progress` runs from 0, when all are open, to 1, when
  /// no caption has more than its budget.
  void narrow(const WordBudget& budget, double progress);
  /// For each caption, the likeliest word wherever that is not the original.
  std::vector<Edits> edits() const { return edits_for(logits_.argmax(1).cpu()); }
  /// The same for one hard sample.
  std::vector<Edits> draw_edits() { return edits_for(sample().argmax(1).cpu()); }

 private:
  struct Slot {
    int64_t caption;
    WordBridge::Opening opening;
  };
  struct Source {
    Random* random;
    int64_t words;
    int64_t openings;
  };

  at::Tensor originals() const;
  std::vector<Edits> edits_for(const at::Tensor& words) const;
  /// Each caption's slots, ordered by how far another word's logit leads the original's.
  std::vector<std::vector<int64_t>> ranked_slots() const;

  const WordBridge& bridge_;
  c10::Device device_;
  Options options_;
  std::vector<Source> captions_;
  std::vector<Tokens> tokens_;
  std::vector<Slot> slots_;
  at::Tensor logits_;  // these three are [slots, bridge words]
  at::Tensor mean_squares_;
  at::Tensor velocity_;
  int64_t steps_ = 0;
};

}  // namespace misrank
