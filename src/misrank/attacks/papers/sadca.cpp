// SADCA. In each round the captions, and then the image, move away from their partners and toward unrelated samples.

#include <ATen/ATen.h>

#include <map>

#include "misrank/attacks/crops.h"
#include "misrank/attacks/word_search.h"

namespace misrank {
namespace {

constexpr int64_t anchor_steps = 5;

class Sadca final : public Attack {
 public:
  Sadca(const Plan& plan, const Context& context)
      : plan_(plan),
        context_(context),
        substitutes_(substitutes_for(plan, context)),
        negatives_(plan.settings.count("negatives")),
        // The authors add the term for negatives to each of two losses.
        pull_(2 * plan.settings.number("negative_weight")) {
    context.corpus.notice_if_fewer(negatives_);
  }

  Proposal propose(Batch& batch) const override {
    TextCache texts(context_, &Surrogate::encode_text);
    const WordSearch words(substitutes_, batch, plan_.budget.words, texts);
    const at::Tensor owners = owners_of(batch);
    at::Tensor clean;
    at::Tensor fixed_guides;  // of the captions: the anchor, less the unrelated images
    if (substitutes_) {
      clean = embed_clean(context_, batch.images);
      const at::Tensor anchors = plan_.budget.levels > 0 ? anchor(batch, texts) : clean;
      fixed_guides = anchors.index_select(0, owners) - pull_ * unrelated_images(batch, clean);
    }
    const auto reword = [&](const at::Tensor& embeddings) {
      return words.away_from(fixed_guides + embeddings.index_select(0, owners));
    };
    if (plan_.budget.levels == 0) return {batch.images, reword(clean)};

    const at::Tensor unrelated = pull_ * unrelated_captions(batch, texts);
    const double eps = plan_.budget.eps();
    const int64_t rounds = plan_.settings.count("rounds");
    SignAscent ascent(batch, plan_, {.momentum = plan_.settings.number("momentum")});
    std::vector<Edits> edits;
    for (int64_t round = 0; round < rounds; ++round) {
      if (substitutes_) edits = reword(round == 0 ? clean : embed_attacked(context_, ascent.images()));
      // A round starts from fresh noise, which only its first step brings back within the budget.
      const at::Tensor noise =
          batch.draw([&](Random& random, at::IntArrayRef shape) { return random.uniform(shape, -eps, eps); });
      at::Tensor point = (ascent.images() + noise).clamp(0, 1);
      for (int64_t step = 1; step <= plan_.steps; ++step, point = ascent.images()) {
        at::Tensor aims = mixed_captions(batch, {}, texts) - unrelated;
        aims += mixed_captions(batch, edits, texts);
        ascent.step(gradient_over_crops(away_from(context_, aims), point, batch), point);
        batch.report(static_cast<double>(round * plan_.steps + step) / static_cast<double>(rounds * plan_.steps));
      }
    }
    return {ascent.images(), edits};
  }

 private:
  /// The embedding of the image once it has moved toward its captions.
  at::Tensor anchor(Batch& batch, TextCache& texts) const {
    const Objective toward = away_from(context_, -sum_by_query(batch, texts(captions_of(batch))));
    SignAscent ascent(batch, plan_, {.momentum = plan_.settings.number("momentum")});
    ascent.random_start();
    for (int64_t step = 0; step < anchor_steps; ++step) ascent.step(gradient_of(toward, ascent.images()));
    return embed_attacked(context_, ascent.images());
  }

  /// [captions, width]: for each, the mean of its own draw of other images.
  at::Tensor unrelated_images(Batch& batch, const at::Tensor& clean) const {
    std::vector<at::Tensor> means;
    for (Query& query : batch.queries) {
      for (size_t i = 0; i < query.captions.size(); ++i) {
        const std::vector<int64_t> others = context_.corpus.draw_others(query, negatives_);
        means.push_back(at::zeros_like(clean[0]));
        for (const int64_t other : others) {
          at::Tensor& known = corpus_images_[other];
          if (!known.defined()) known = embed_clean(context_, context_.corpus.image(other).unsqueeze(0))[0];
          means.back().add_(known, 1 / static_cast<double>(others.size()));
        }
      }
    }
    return at::stack(means);
  }

  /// [queries, width]: the sum of one caption from each of some other images.
  at::Tensor unrelated_captions(Batch& batch, TextCache& texts) const {
    at::Tensor sums = at::zeros_like(sum_by_query(batch, texts(captions_of(batch))));
    for (int64_t i = 0; i < std::ssize(batch.queries); ++i) {
      std::vector<TextCache::Key> drawn;
      for (const int64_t other : context_.corpus.draw_others(batch.queries[i], negatives_)) {
        const std::vector<Caption> captions = context_.corpus.captions(other);
        drawn.emplace_back(i, captions[batch.queries[i].random.below(std::ssize(captions))].text);
      }
      if (!drawn.empty()) sums[i] = texts(drawn).sum(0);
    }
    return sums;
  }

  /// [queries, width]: the sum of each caption joined to a shuffled sibling. The few pairings stay in the cache.
  static at::Tensor mixed_captions(Batch& batch, const std::vector<Edits>& edits, TextCache& texts) {
    const std::vector<TextCache::Key> plain = captions_of(batch, edits);
    std::vector<TextCache::Key> mixed;
    for (Query& query : batch.queries) {
      const int64_t first = std::ssize(mixed);
      for (const int64_t sibling : query.random.choose(std::ssize(query.captions), std::ssize(query.captions))) {
        mixed.push_back(plain[mixed.size()]);
        mixed.back().second += " " + plain[first + sibling].second;
      }
    }
    return sum_by_query(batch, texts(mixed));
  }

  at::Tensor gradient_over_crops(const Objective& objective, const at::Tensor& images, Batch& batch) const {
    return gradient_over_views(objective, images, plan_.settings.count("views"),
                               [&](const at::Tensor& input, int64_t number) {
                                 if (number == 0) return input;
                                 std::vector<at::Tensor> views = input.split(1);
                                 for (size_t i = 0; i < views.size(); ++i) {
                                   views[i] = altered_crop(views[i], batch.queries[i].random);
                                 }
                                 return at::cat(views);
                               });
  }

  const Plan& plan_;
  const Context& context_;
  std::optional<Substitutes> substitutes_;
  int64_t negatives_;
  double pull_;
  mutable std::map<int64_t, at::Tensor> corpus_images_;  // the embeddings of those drawn so far
};

double passes(int64_t steps, const Plan& plan) {
  const int64_t rounds = plan.settings.count("rounds");
  const double for_captions = plan.budget.words.any() ? anchor_steps + 0.5 * double(rounds) : 0;
  return double(rounds * steps * plan.settings.count("views")) + for_captions;
}

}  // namespace

AttackInfo sadca() {
  using enum Concern;
  return {
      .name = "sadca",
      .summary = "Alternates between captions and image, over many altered crops, and toward unrelated samples.",
      .source =
          "Li et al., Towards Highly Transferable Vision-Language Attack via Semantic-Augmented Dynamic Contrastive "
          "Interaction, arXiv:2603.04839",
      .levels = 8,
      .words = WordBudget("1"),
      .schedule = Schedule{.description = "10 steps of eps / 4 in each round",
                           .steps = [](const Plan&) { return 10; },
                           .alpha = [](double eps, int64_t) { return eps / 4; },
                           .passes = passes},
      .settings = with_substitute_settings(
          {{"rounds", int64_t{5}, "each attacks the captions, and then the image", images, 1, 1000},
           {"views", int64_t{10}, "at each step: the image, and altered crops of it", images, 1, 1000},
           {"momentum", 1.0, "decay of the summed gradients, which carry over between rounds", images, 0, 2},
           {"negatives", int64_t{20}, "other captions for each image, and other images for each caption", either, 0,
            1000},
           {"negative_weight", 0.2, "lambda: of the pull toward those"}}),
      .needs_text = true,
      .uses_masked_model = true,
      .make = make_attack<Sadca>,
  };
}

}  // namespace misrank
