// Co-Attack, and the two baselines that it is built from. All three raise the divergence of a state from its clean
// value: first BERT-Attack on the captions, and then PGD on the image.

#include <ATen/ATen.h>

#include "misrank/attacks/word_search.h"

namespace misrank {
namespace {

using Images = Surrogate::Images;

bool is_fused(const Settings& settings) { return settings.choice("states") == "fused"; }

/// Each text's fused state with its query's image.
TextCache::Encode fused_with(const Context& context, const at::Tensor& images, Images kind) {
  std::vector<std::vector<Surrogate::Fuse>> readers;  // [member, query]
  readers.reserve(context.surrogates.size());
  for (const Surrogate& surrogate : context.surrogates) readers.push_back(surrogate.look_at(images, kind));
  return [&context, readers](const std::vector<TextCache::Key>& keys) {
    return join(context, [&](const Surrogate& surrogate) {
      std::vector<at::Tensor> states;
      for (auto key = keys.begin(); key != keys.end();) {
        const int64_t query = key->first;
        std::vector<std::string> texts;
        for (; key != keys.end() && key->first == query; ++key) texts.push_back(key->second);
        states.push_back(readers[context.number_of(surrogate)][query](texts));
      }
      return at::cat(states);
    });
  };
}

at::Tensor unit_parts(const at::Tensor& rows, const std::vector<int64_t>& widths) {
  std::vector<at::Tensor> parts = rows.split_with_sizes(widths, 1);
  for (at::Tensor& part : parts) part = unit_rows(part);
  return at::cat(parts, 1);
}

/// The authors attack an image once for each caption, and keep only the last.
std::vector<TextCache::Key> last_of_each(const std::vector<TextCache::Key>& captions) {
  std::vector<TextCache::Key> last(captions.back().first + 1);
  for (const TextCache::Key& key : captions) last[key.first] = key;
  return last;
}

class CoAttack final : public Attack {
 public:
  CoAttack(const Plan& plan, const Context& context, bool together = false)
      : plan_(plan), context_(context), together_(together), substitutes_(substitutes_for(plan, context)) {}

  Proposal propose(Batch& batch) const override {
    const bool fused = is_fused(plan_.settings);
    TextCache states = fused ? TextCache(fused_with(context_, batch.images, Images::clean))
                             : TextCache(context_, &Surrogate::text_states);
    const std::vector<Edits> edits = WordSearch(substitutes_, batch, plan_.budget.words, states).away_from_clean();
    if (plan_.budget.levels == 0) return {batch.images, edits};

    // Sep-Attack's image never hears of the new words.
    const double weight = together_ ? plan_.settings.number("cross_weight") : 0;
    const auto clean = last_of_each(captions_of(batch));
    const auto attacked = together_ ? last_of_each(captions_of(batch, edits)) : clean;

    SignAscent ascent(batch, plan_, {});
    ascent.random_start(0);
    ascent.climb(fused ? fused_loss(attacked, states(attacked), states(clean), weight)
                       : separate_loss(batch, states(attacked), weight),
                 plan_.steps);
    return {ascent.images(), edits};
  }

 private:
  Objective separate_loss(const Batch& batch, const at::Tensor& captions, double weight) const {
    const auto states = [this](const at::Tensor& images, Images kind) {
      return join(context_, [&](const Surrogate& surrogate) { return surrogate.image_states(images, kind); });
    };
    return [=, clean = states(batch.images, Images::clean).rows](const at::Tensor& images) {
      const auto [rows, widths] = states(images, Images::attacked);
      return divergence(clean, rows, widths) +
             weight * divergence(unit_parts(captions, widths), unit_parts(rows, widths), widths);
    };
  }

  /// `reworded` and `clean` are the fused states of the clean image, with `texts` and with the clean captions.
  Objective fused_loss(const std::vector<TextCache::Key>& texts, const at::Tensor& reworded, const at::Tensor& clean,
                       double weight) const {
    return [=, this](const at::Tensor& images) {
      const auto [rows, widths] = fused_with(context_, images, Images::attacked)(texts);
      return divergence(reworded, rows, widths) + weight * divergence(clean, rows, widths);
    };
  }

  const Plan& plan_;
  const Context& context_;
  bool together_;
  std::optional<Substitutes> substitutes_;
};

}  // namespace

AttackInfo bert_attack() {
  return {
      .name = "bert-attack",
      .summary = "Replaces a caption's most important word with the masked-model prediction that moves it furthest.",
      .source =
          "Li et al., BERT-ATTACK: Adversarial Attack Against BERT Using BERT, arXiv:2004.09984, as Co-Attack adapts "
          "it",
      .levels = 0,
      .words = WordBudget("1"),
      .settings = with_substitute_settings(
          {{.name = "states",
            .default_value = "separate",
            .help =
                "separate: each tower's own; fused: the image and caption read together, as ALBEF, TCL and BLIP can",
            .choices = {"separate", "fused"}}}),
      .needs_text = true,
      .takes_states = true,
      .needs_fusion = is_fused,
      .uses_masked_model = true,
      .make = make_attack<CoAttack>,
  };
}

AttackInfo sep_attack() {
  AttackInfo info = bert_attack();
  info.name = "sep-attack";
  info.summary = "BERT-Attack on the captions and PGD on the image, each on its own.";
  info.source = "Zhang et al., Towards Adversarial Attack on Vision-Language Pre-training Models, arXiv:2206.09391";
  info.levels = 2;
  info.schedule = Schedule{.description = "10 steps of 1.25 eps / steps",
                           .steps = [](const Plan&) { return 10; },
                           .alpha = [](double eps, int64_t steps) { return 1.25 * eps / static_cast<double>(steps); }};
  return info;
}

AttackInfo co_attack() {
  AttackInfo info = sep_attack();
  info.name = "co-attack";
  info.summary = "BERT-Attack on the captions, and then PGD that also moves the image away from the new caption.";
  info.settings.insert(info.settings.begin(),
                       {"cross_weight", 3.0, "of the term that ties the image to the caption", Concern::images});
  info.make = [](const Plan& plan, const Context& context) { return std::make_unique<CoAttack>(plan, context, true); };
  return info;
}

}  // namespace misrank
