#include "misrank/attacks/soft_captions.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "misrank/attacks/ascent.h"
#include "misrank/nn/adam.h"

namespace misrank {

SoftCaptions::SoftCaptions(const WordBridge& bridge, std::vector<Query>& queries, Options options)
    : bridge_(bridge), device_(bridge.readers().front().model->device), options_(options) {
  std::vector<std::vector<TokenIds>> ids(bridge.readers().size());
  for (Query& query : queries) {
    for (const Caption& caption : query.captions) {
      const std::vector<WordBridge::Opening> openings = bridge.openings(caption);
      for (const WordBridge::Opening& opening : openings) slots_.push_back({std::ssize(captions_), opening});
      captions_.push_back({&query.random, std::ssize(caption.words), std::ssize(openings)});
      for (size_t i = 0; i < ids.size(); ++i) ids[i].push_back(bridge.readers()[i].read(caption));
    }
  }
  for (const std::vector<TokenIds>& texts : ids) tokens_.emplace_back(texts);
  logits_ =
      at::zeros({open_words(), std::ssize(bridge.words())}, device_).scatter_(1, originals(), options.initial_logit);
  mean_squares_ = at::zeros_like(logits_);
  velocity_ = at::zeros_like(logits_);
}

at::Tensor SoftCaptions::originals() const {
  std::vector<int64_t> words;
  words.reserve(slots_.size());
  for (const Slot& slot : slots_) words.push_back(slot.opening.original);
  return at::tensor(words).unsqueeze(1).to(device_);
}

at::Tensor SoftCaptions::open_rows(size_t reader) const {
  std::vector<int64_t> rows;
  rows.reserve(slots_.size());
  for (const Slot& slot : slots_) {
    rows.push_back(tokens_[reader].sequences.starts()[slot.caption] + slot.opening.positions[reader]);
  }
  return at::tensor(rows).to(device_);
}

at::Tensor SoftCaptions::sample() {
  const at::Tensor noise = at::empty(logits_.sizes());
  for (int64_t i = 0; i < open_words(); ++i) {
    noise[i].copy_(captions_[slots_[i].caption].random->uniform({logits_.size(1)}, 1e-9, 1));
  }
  const at::Tensor minus_gumbel = noise.to(device_).log_().neg_().log_();
  return (logits_ - minus_gumbel).div_(options_.temperature).softmax(1).requires_grad_();
}

at::Tensor SoftCaptions::vectors(size_t reader, const at::Tensor& sample) const {
  const WordBridge::Reader& model = bridge_.readers()[reader];
  return (*model.embedding)(tokens_[reader].ids).index_copy(0, open_rows(reader), model.mix(sample));
}

at::Tensor SoftCaptions::slope(const at::Tensor& sample, const at::Tensor& gradient) const {
  require_finite(gradient);
  const at::Tensor weights = sample.detach();
  const at::Tensor expected = (weights * gradient).sum(1, true);
  return (gradient - expected).mul_(weights).div_(options_.temperature);
}

void SoftCaptions::ascend(const at::Tensor& slope) {
  if (options_.adam) {
    nn::Adam{velocity_, mean_squares_}.step(logits_, slope, options_.learning_rate, ++steps_);
  } else {
    constexpr double decay = 0.99;
    mean_squares_.mul_(decay).addcmul_(slope, slope, 1 - decay);
    velocity_.mul_(options_.momentum).addcdiv_(slope, mean_squares_.sqrt().add_(1e-8));
    logits_.add_(velocity_, options_.learning_rate);
  }
}

std::vector<std::vector<int64_t>> SoftCaptions::ranked_slots() const {
  const at::Tensor best_other = logits_.scatter(1, originals(), -INFINITY).amax(1);
  const at::Tensor margins = (best_other - logits_.gather(1, originals()).squeeze(1)).cpu();
  const auto margin = margins.accessor<float, 1>();
  std::vector<std::vector<int64_t>> ranked(captions_.size());
  for (int64_t i = 0; i < open_words(); ++i) ranked[slots_[i].caption].push_back(i);
  for (std::vector<int64_t>& slots : ranked) {
    std::ranges::stable_sort(slots, std::greater(), [&](int64_t slot) { return margin[slot]; });
  }
  return ranked;
}

void SoftCaptions::narrow(const WordBudget& budget, double progress) {
  const std::vector<std::vector<int64_t>> ranked = ranked_slots();
  std::vector<int64_t> kept;
  for (size_t i = 0; i < captions_.size(); ++i) {
    const int64_t allowed = budget.allowed(captions_[i].words);
    const auto excess = static_cast<double>(std::max<int64_t>(captions_[i].openings - allowed, 0));
    const int64_t open = allowed + std::lround(std::ceil(excess * (1 - std::min(progress, 1.0))));
    kept.insert(kept.end(), ranked[i].begin(), ranked[i].begin() + std::min(open, std::ssize(ranked[i])));
  }
  if (std::ssize(kept) == open_words()) return;
  std::ranges::sort(kept);
  std::vector<Slot> slots;
  slots.reserve(kept.size());
  for (const int64_t slot : kept) slots.push_back(slots_[slot]);
  slots_ = slots;
  for (at::Tensor* state : {&logits_, &mean_squares_, &velocity_}) *state = nn::select_rows(*state, at::tensor(kept));
}

std::vector<Edits> SoftCaptions::edits_for(const at::Tensor& words) const {
  std::vector<Edits> all;
  for (const std::vector<int64_t>& slots : ranked_slots()) {
    Edits& edits = all.emplace_back();
    for (const int64_t slot : slots) {
      const auto word = words[slot].item<int64_t>();
      if (word != slots_[slot].opening.original) edits.push_back({slots_[slot].opening.word, bridge_.words()[word]});
    }
  }
  return all;
}

}  // namespace misrank
