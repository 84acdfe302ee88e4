// GBDA optimises a distribution over captions, and then draws from it. Its paper attacks classifiers; here the
// adversarial loss is the cosine to the clean image.

#include <ATen/ATen.h>

#include "misrank/attacks/naturalness.h"
#include "misrank/attacks/text_cache.h"
#include "misrank/nn/autograd.h"

namespace misrank {
namespace {

class Gbda final : public Attack {
 public:
  Gbda(const Plan& plan, const Context& context)
      : plan_(plan),
        settings_(plan.settings),
        context_(context),
        bridge_(context),
        idf_(inverse_document_frequencies(bridge_.readers().back(), context.corpus)) {}

  Proposal propose(Batch& batch) const override {
    const at::Tensor images = embed_clean(context_, batch.images).index_select(0, owners_of(batch));
    SoftCaptions captions(bridge_, batch.queries,
                          {.initial_logit = settings_.number("initial_logit"),
                           .temperature = 1,
                           .learning_rate = settings_.number("text_rate"),
                           .adam = true});
    const Naturalness naturalness(bridge_, context_.surrogates.size(), captions, idf_);
    const auto slope = [&] {
      const at::Tensor sample = captions.sample();
      const Joined texts = join(context_, [&](const Surrogate& surrogate) {
        const size_t member = context_.number_of(surrogate);
        return surrogate.encode_vectors(captions.vectors(member, sample), captions.tokens(member).sequences);
      });
      const Naturalness::Terms terms = naturalness(sample);
      const at::Tensor losses = -settings_.number("adversarial_weight") * (texts.rows * images).sum(1) -
                                settings_.number("fluency_weight") * terms.surprise +
                                settings_.number("similarity_weight") * terms.similarity;
      return captions.slope(sample, nn::gradients(losses, {sample})[0]);
    };

    const int64_t samples = settings_.count("samples");
    for (int64_t step = 1; step <= plan_.steps; ++step) {
      at::Tensor sum = slope();
      for (int64_t i = 1; i < samples; ++i) sum += slope();
      captions.ascend(sum / samples);
      const double progress = static_cast<double>(step) / static_cast<double>(plan_.steps);
      captions.narrow(plan_.budget.words, progress / settings_.number("narrowing"));
      batch.report(progress);
    }
    return {batch.images, best_draws(captions, batch, images)};
  }

 private:
  /// For each caption, the hard sample that the surrogates find furthest from its image.
  std::vector<Edits> best_draws(SoftCaptions& captions, const Batch& batch, const at::Tensor& images) const {
    TextCache texts(context_, &Surrogate::encode_text);
    std::vector<Edits> best(images.size(0));
    std::vector<float> lowest(best.size(), INFINITY);
    for (int64_t draw = 0; draw < settings_.count("draws"); ++draw) {
      const std::vector<Edits> edits = captions.draw_edits();
      const at::Tensor cosines = (texts(captions_of(batch, edits)) * images).sum(1).cpu();
      for (int64_t i = 0; i < std::ssize(best); ++i) {
        if (cosines[i].item<float>() >= lowest[i]) continue;
        lowest[i] = cosines[i].item<float>();
        best[i] = edits[i];
      }
    }
    return best;
  }

  const Plan& plan_;
  const Settings& settings_;
  const Context& context_;
  WordBridge bridge_;
  at::Tensor idf_;
};

}  // namespace

AttackInfo gbda() {
  constexpr Concern captions = Concern::captions;
  return {
      .name = "gbda",
      .summary = "Optimises a distribution of fluent, similar captions away from the image, and draws from it.",
      .source = "Guo et al., Gradient-based Adversarial Attacks against Text Transformers, arXiv:2104.13733",
      .levels = 0,
      .words = WordBudget("15%"),
      .schedule = Schedule{.description = "100 steps of Adam",
                           .steps = [](const Plan&) { return 100; },
                           .alpha = [](double, int64_t) { return 0; },
                           .moves_captions = true},
      .settings =
          {
              {"adversarial_weight", 8.0,
               "pushes the caption away from the image; VLP-attack's weight for the same term", captions},
              {"fluency_weight", 1.0, "keeps the caption likely under the language model", captions},
              {"similarity_weight", 1.0, "keeps the caption's BERTScore high", captions},
              {"samples", int64_t{10}, "soft captions for each step", captions, 1, 1000},
              {"initial_logit", 15.0, "of each original word; the others start at 0", captions, 0, 100},
              {"text_rate", 0.3, "Adam's learning rate", captions, 0, 100},
              {"narrowing", 0.5, "the share of the steps over which a caption is narrowed to its word budget", captions,
               1e-3, 1},
              {"draws", int64_t{100}, "hard samples at the end, of which the surrogate's worst is kept", captions, 1,
               10000},
          },
      .needs_text = true,
      .uses_soft_captions = true,
      .make = make_attack<Gbda>,
  };
}

}  // namespace misrank
