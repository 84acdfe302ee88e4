#include "misrank/attacks/naturalness.h"

#include <ATen/ATen.h>

#include <set>

#include "misrank/attacks/objectives.h"

namespace misrank {
namespace {

/// A caption's rows, less its start token.
at::Tensor words_of(const at::Tensor& rows, const nn::Sequences& sequences, int64_t caption) {
  return rows.slice(0, sequences.starts()[caption] + 1, sequences.starts()[caption + 1]);
}

}  // namespace

at::Tensor inverse_document_frequencies(const WordBridge::Reader& reader, const Corpus& corpus) {
  std::vector<float> counts(reader.model->tokenizer->size());
  double documents = 0;
  for (int64_t item = 0; item < corpus.size; ++item) {
    for (const Caption& caption : corpus.captions(item)) {
      const TokenIds ids = reader.read(caption);
      for (const int64_t id : std::set(ids.begin() + 1, ids.end())) ++counts[id];
      ++documents;
    }
  }
  // One more document than there are, so that a word in every caption still has some weight.
  return ((documents + 2) / (at::tensor(counts) + 1)).log();
}

Naturalness::Naturalness(const WordBridge& bridge, size_t reader, const SoftCaptions& captions, const at::Tensor& idf)
    : model_(bridge.readers()[reader]),
      reader_(reader),
      captions_(captions),
      tokens_(captions.tokens(reader)),
      clean_states_(unit_rows(model_.model->language->states((*model_.embedding)(tokens_.ids), tokens_.sequences))),
      weights_(idf.index_select(0, tokens_.ids.clamp_max(idf.size(0) - 1)).to(clean_states_.device())) {}

Naturalness::Terms Naturalness::operator()(const at::Tensor& sample) const {
  const at::Tensor states = model_.model->language->states(captions_.vectors(reader_, sample), tokens_.sequences);
  return {surprise(states, sample), similarity(states)};
}

at::Tensor Naturalness::surprise(const at::Tensor& states, const at::Tensor& sample) const {
  // Row r predicts token r. A start token's row holds a meaningless prediction, and is dropped below.
  const at::Tensor predictions = model_.model->language->logits(states.roll(1, 0)).log_softmax(1);
  const at::Tensor open = captions_.open_rows(reader_);
  const at::Tensor hard = predictions.gather(1, tokens_.ids.to(states.device()).unsqueeze(1)).squeeze(1);
  const at::Tensor soft =
      (predictions.index_select(0, open).index_select(1, model_.ids.to(states.device())) * sample).sum(1);
  const at::Tensor likelihoods = hard.index_copy(0, open, soft);
  std::vector<at::Tensor> means(tokens_.sequences.count());
  for (int64_t i = 0; i < std::ssize(means); ++i) means[i] = words_of(likelihoods, tokens_.sequences, i).mean();
  return -at::stack(means);
}

at::Tensor Naturalness::similarity(const at::Tensor& states) const {
  const nn::Sequences& sequences = tokens_.sequences;
  const at::Tensor unit = unit_rows(states);
  std::vector<at::Tensor> scores(sequences.count());
  for (int64_t i = 0; i < sequences.count(); ++i) {
    const at::Tensor best = at::mm(words_of(clean_states_, sequences, i), words_of(unit, sequences, i).t()).amax(1);
    const at::Tensor weights = words_of(weights_, sequences, i);
    scores[i] = (best * weights).sum() / weights.sum();
  }
  return at::stack(scores);
}

}  // namespace misrank
