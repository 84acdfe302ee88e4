// Sink lowers the rank of whatever a query resembles, and once that has sunk, spends the rest of its passes on
// transfer.

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>

#include "misrank/attacks/known_items.h"
#include "misrank/attacks/views.h"
#include "misrank/attacks/word_search.h"
#include "misrank/base/error.h"
#include "misrank/nn/damping.h"

namespace misrank {
namespace {

constexpr double last_step = 0.25;  // as a share of the first
/// A pixel's running total may pass the budget by this factor, so that one contrary gradient does not flip it.
constexpr double overshoot = 2;

class Sink final : public Attack {
 public:
  Sink(const Plan& plan, const Context& context)
      : plan_(plan),
        context_(context),
        substitutes_(substitutes_for(plan, context)),
        aims_at_captions_(can_aim_at_captions(context)) {
    const auto learn = [&](std::vector<KnownItems>& known, Side side) {
      for (const Surrogate& surrogate : context.surrogates) {
        known.emplace_back(context, surrogate, side, plan.settings.choice("knows") == "gallery",
                           plan.settings.number("centring"));
      }
    };
    if (substitutes_ || !aims_at_captions_) learn(images_, Side::images);
    if (aims_at_captions_ && plan.budget.levels > 0) learn(captions_, Side::captions);
  }

  Proposal propose(Batch& batch) const override {
    TextCache texts(context_, &Surrogate::encode_text);
    const std::vector<Edits> edits = substitutes_ ? reword(batch, texts) : std::vector<Edits>();
    if (plan_.budget.levels == 0) return {batch.images, edits};
    const std::vector<at::Tensor> captions =
        aims_at_captions_ ? mean_captions(batch, edits, texts) : std::vector<at::Tensor>();
    const auto aims = [&](const Surrogate& member) {
      const size_t number = context_.number_of(member);
      return aims_at_captions_ ? captions_[number].directions_of(captions[number])
                               : images_[number].neighbourhoods_of(member.encode_clean(batch.images),
                                                                   plan_.settings.count("neighbours"));
    };
    return {descend(batch, away_from(context_, join(context_, aims).rows)), edits};
  }

 private:
  std::vector<Edits> reword(Batch& batch, TextCache& texts) const {
    const auto directions = [&](const Surrogate& member) {
      return images_[context_.number_of(member)].directions_of(member.encode_clean(batch.images));
    };
    const at::Tensor images = join(context_, directions).rows.index_select(0, owners_of(batch));
    return WordSearch(substitutes_, batch, plan_.budget.words, texts)
        .furthest_from(images - plan_.settings.number("meaning") * texts(captions_of(batch)));
  }

  /// For each surrogate: of each query's clean captions and its attacked ones.
  static std::vector<at::Tensor> mean_captions(const Batch& batch, const std::vector<Edits>& edits, TextCache& texts) {
    const at::Tensor rows = (texts(captions_of(batch)) + texts(captions_of(batch, edits))) / 2;
    return (sum_by_query(batch, rows) / sum_by_query(batch, rows.new_ones({rows.size(0), 1})))
        .split_with_sizes(texts.widths(), 1);
  }

  /// The loss is positive once the image is less like its aim than like the average item: it has sunk.
  at::Tensor descend(Batch& batch, const Objective& objective) const {
    const double eps = plan_.budget.eps();
    const double zoom = plan_.settings.number("zoom");
    std::vector<bool> sunk(batch.queries.size(), plan_.settings.choice("zoom_from") == "start");
    const auto of_views = [&](const at::Tensor& images) {
      std::vector<at::Tensor> views = images.split(1);
      std::vector<float> shares(views.size(), 1);
      for (size_t i = 0; i < views.size(); ++i) {
        if (sunk[i] && zoom > 0) views[i] = zoomed(views[i], zoom, batch.queries[i].random);
        if (sunk[i]) shares[i] -= static_cast<float>(plan_.settings.number("damping"));
      }
      const nn::Damping damping(at::tensor(shares));
      at::Tensor losses = objective(views.size() == 1 ? views[0] : at::cat(views));
      const at::Tensor known = losses.detach().cpu();
      for (int64_t i = 0; i < known.size(0); ++i) sunk[i] = sunk[i] || known[i].item<float>() > 0;
      return losses;
    };

    // A lone query aims at its own embedding, which has no gradient until the image moves.
    const at::Tensor totals =
        batch.draw([&](Random& random, at::IntArrayRef shape) { return random.uniform(shape, -eps / 8, eps / 8); });
    const at::Tensor velocity = at::zeros_like(totals);
    const auto images = [&] { return totals.clamp(-eps, eps).add_(batch.images).clamp_(0, 1); };
    for (int64_t step = 0; step < plan_.steps; ++step) {
      const at::Tensor gradient = gradient_of(of_views, images());
      const at::Tensor sizes = check_gradient(gradient, batch).clamp_min(1e-30);
      // A root is between a sign, which wastes what the gradient knows, and the gradient, which a few pixels dominate.
      velocity.mul_(plan_.settings.number("momentum")).add_(gradient.abs().div_(sizes).sqrt_().copysign_(gradient));
      const double done = static_cast<double>(step) / static_cast<double>(std::max<int64_t>(plan_.steps - 1, 1));
      totals.addcdiv_(velocity, velocity.abs().mean({1, 2, 3}, true).clamp_min(1e-30),
                      plan_.alpha * std::lerp(1.0, last_step, done));
      totals.clamp_(-overshoot * eps, overshoot * eps);
      batch.report(static_cast<double>(step + 1) / static_cast<double>(plan_.steps));
    }
    return images();
  }

  const Plan& plan_;
  const Context& context_;
  std::optional<Substitutes> substitutes_;
  bool aims_at_captions_;
  std::vector<KnownItems> images_;  // for each surrogate, where they are needed
  std::vector<KnownItems> captions_;
};

void refuse_idle_settings(const Plan& plan, const SurrogateTraits& surrogates) {
  const Settings& settings = plan.settings;
  const bool asks_damping = settings.number("damping") > 0;
  if (settings.was_assigned("damping") && asks_damping && surrogates.convolutional) {
    throw IdleOption("--set damping", "no surrogate is a transformer");
  }
  if (settings.was_assigned("zoom_from") && settings.number("zoom") == 0 &&
      (!asks_damping || surrogates.convolutional)) {
    throw IdleOption("--set zoom_from", "there is no zoom and no damping");
  }
  if (settings.was_assigned("neighbours") && surrogates.read_captions) {
    throw IdleOption("--set neighbours", "an image flees its captions");
  }
}

}  // namespace

AttackInfo sink() {
  using enum Concern;
  std::vector<Setting> settings = with_substitute_settings(
      {{"knows",
        "gallery",
        "gallery: its embeddings, but no labels; queries: only those",
        either,
        0,
        0,
        {"gallery", "queries"}},
       {"centring", 1.0, "the share of the known items' mean that is taken out of the aim", either, 0, 1},
       {"neighbours", int64_t{12}, "the nearest known images, which an image with no captions flees", images, 0, 1000},
       {"meaning", 0.75, "the weight of keeping a caption near its clean self", captions, 0, 10},
       {"momentum", 0.5, "decay of the summed gradients", images, 0, 1},
       {"zoom", 0.11, "the most that a view is enlarged or shrunk", images, 0, 0.5},
       {"damping", 0.3, "the share of the gradient that a transformer's MLPs hold back once a query has sunk", images,
        0, 1},
       {"zoom_from",
        "sunk",
        "when zoom and damping begin. sunk: once the query is lost on the surrogates; start: at once",
        images,
        0,
        0,
        {"sunk", "start"}}});
  std::ranges::find(settings, "predictions", &Setting::name)->default_value = "own";
  return {
      .name = "sink",
      .summary = "Moves a query below the gallery's average for all that it resembles, and then makes that transfer.",
      .source = "misrank's own",
      .levels = 8,
      .words = WordBudget("1"),
      .schedule = Schedule{.description = "50 steps, from 4 eps / sqrt(steps) down to a quarter of that",
                           .steps = [](const Plan&) { return 50; },
                           .alpha = [](double eps, int64_t steps) { return 4 * eps / std::sqrt(double(steps)); }},
      .settings = settings,
      .uses_masked_model = true,
      .check_surrogates = refuse_idle_settings,
      .make = make_attack<Sink>};
}

}  // namespace misrank
