#include "misrank/runs/folder/judges.h"

#include <ATen/ATen.h>

#include <cmath>

#include "misrank/runs/encode/encoder.h"
#include "misrank/runs/setup/open_models.h"
#include "misrank/text/words.h"

namespace misrank {
namespace {

/// [texts, 1]: the mean over its tokens of minus the log of their probabilities.
at::Tensor surprises(const Model& model, const std::vector<std::string>& texts) {
  const Tokens tokens = model.tokenize(texts);
  const at::Tensor states = model.language->states(model.language->embedding()(tokens.ids), tokens.sequences);
  const at::Tensor logits = model.language->logits(states);
  const at::Tensor ids = tokens.ids.to(model.device);
  std::vector<at::Tensor> each;
  for (int64_t i = 0; i < tokens.sequences.count(); ++i) {
    const int64_t start = tokens.sequences.starts()[i];
    const int64_t predicted = tokens.sequences.length(i) - 1;
    each.push_back(at::cross_entropy_loss(logits.narrow(0, start, predicted), ids.narrow(0, start + 1, predicted)));
  }
  return at::stack(each).unsqueeze(1);
}

/// The geometric mean of the texts' perplexities, which one odd caption cannot swamp.
double perplexity(Encoder& encoder, const std::string& name, const std::vector<std::string>& texts) {
  const auto mean = encoder.measure_texts("fluency scores", texts, surprises).to(at::kDouble).mean().item<double>();
  if (!std::isfinite(mean)) throw InputError("{} gave a likelihood that is not finite. Check its weights.", name);
  return std::exp(mean);
}

}  // namespace

Judges::Judges(const Options& options)
    : similarity(open_model(options.similarity_model.value_or(default_similarity_model), options)),
      fluency(open_model(options.fluency_model.value_or(default_fluency_model), options)) {
  if (!similarity.reads_text) {
    throw InputError("--similarity-model {}: gives no sentence embeddings. Use one such as {}.", similarity.name,
                     default_similarity_model);
  }
  require_fluency_model(fluency);
}

Document Judges::rate(const std::vector<SavedItem>& items, const Machine& machine) const {
  std::vector<std::string> clean;
  std::vector<std::string> attacked;
  for (const SavedItem& item : items) {
    clean.insert(clean.end(), item.clean_captions.begin(), item.clean_captions.end());
    attacked.insert(attacked.end(), item.captions.begin(), item.captions.end());
  }
  int64_t changed = 0;
  int64_t words = 0;
  for (size_t i = 0; i < clean.size(); ++i) {
    changed += words_changed(clean[i], attacked[i]);
    words += std::ssize(split_caption(clean[i]).words);
  }
  Encoder encoder(similarity, machine);
  Encoder language(fluency, machine);
  return {{"similarity", (encoder.texts(clean) * encoder.texts(attacked)).sum(1).mean().item<double>()},
          {"words_changed", 100.0 * static_cast<double>(changed) / static_cast<double>(std::max<int64_t>(words, 1))},
          {"perplexity", perplexity(language, fluency.name, attacked)},
          {"clean_perplexity", perplexity(language, fluency.name, clean)},
          {"judges", {similarity.name, fluency.name}}};
}

}  // namespace misrank
