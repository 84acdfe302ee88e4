// DRA, and SA-AET, which refines it. Each step takes SGA's gradient not at the current image, but at the best of a few
// points in the triangle that it makes with the clean and the previous image.

#include "misrank/attacks/papers/dra.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>

#include "misrank/attacks/set_guidance.h"

namespace misrank {

std::array<int64_t, 3> draw_triangle_point(Random& random, bool clean_first) {
  while (true) {
    const int64_t current = 1 + random.below(100);
    const std::array<int64_t, 2> two =
        current >= 99 ? std::array<int64_t, 2>{98, 1} : std::array{current, 1 + random.below(100 - current)};
    const int64_t previous = 100 - two[0] - two[1];
    if (previous > 0 && (!clean_first || (two[0] < previous && previous < two[1]))) return {two[0], two[1], previous};
  }
}

Preparation leading_directions(const Context& context, double share) {
  std::vector<std::string> all;
  for (int64_t item = 0; item < context.corpus.size; ++item) {
    for (const Caption& caption : context.corpus.captions(item)) all.push_back(caption.text);
  }
  // Too few would take out one caption's own direction, and leave its image nothing to move away from.
  const int64_t count = std::min(std::max<int64_t>(std::lround(share * double(all.size())), 100), std::ssize(all));
  constexpr uint64_t own_stream = -2;  // items use their indices
  std::vector<std::string> sample;
  for (const int64_t drawn : Random(context.seed, own_stream).choose(count, std::ssize(all))) {
    sample.push_back(all[drawn]);
  }

  static constexpr int64_t together = 32;
  const auto encode = [&context, sample, count](int64_t step, Preparation::State& state) {
    const int64_t first = step * together;
    const std::vector some(sample.begin() + first, sample.begin() + std::min(first + together, count));
    for (const Surrogate& surrogate : context.surrogates) {
      const at::Tensor rows = surrogate.encode_clean(some).to(at::kDouble);
      // The sum of the rows' outer products, as floats and what those round off: [2, width, width].
      at::Tensor& kept = state[std::to_string(context.number_of(surrogate))];
      at::Tensor products = rows.t().mm(rows).cpu();
      if (step > 0) products += kept.sum(0, false, at::kDouble);
      const at::Tensor rounded = products.to(at::kFloat);
      kept = at::stack({rounded, (products - rounded).to(at::kFloat)});
    }
  };
  const auto find = [](const Preparation::State& state) {
    std::vector<at::Tensor> directions(state.size());
    for (const auto& [number, kept] : state) {
      const at::Tensor products = kept.sum(0, false, at::kDouble);
      directions[std::stoul(number)] = std::get<1>(at::linalg_eigh(products)).select(1, -1).to(at::kFloat);
    }
    return at::block_diag(directions);
  };
  return {"Encoding batches of captions for sa-aet", (count + together - 1) / together, encode, find};
}

namespace {

class Dra final : public SetGuidance {
 public:
  Dra(const Plan& given, const Context& shared, bool refined) : SetGuidance(given, shared), refined_(refined) {
    // With one image, what its captions have in common is the very thing to move away from.
    if (refined_ && plan.budget.levels > 0 && context.corpus.size > 1) {
      directions_ = context.prepare(leading_directions(context, plan.settings.number("caption_share")));
    }
  }

 private:
  Guide attack_images(Batch& batch, SignAscent& ascent, const at::Tensor& aims) const override {
    const Objective objective = away_from(context, project(aims));
    at::Tensor previous;
    const auto gradient = [&](int64_t step) {
      const at::Tensor current = ascent.images();
      const at::Tensor point = step == 1 ? current : best_point(objective, batch, current, previous);
      previous = current;
      return gradient_over_scales(objective, point, batch);
    };
    ascent.follow(gradient, plan.steps);
    return [this, &ascent, previous](const at::Tensor& clean) {
      return 0.6 * clean + 0.2 * embed_attacked(context, ascent.images()) + 0.2 * embed_attacked(context, previous);
    };
  }

  /// Projecting both sides of a dot product is the same as projecting one.
  at::Tensor project(const at::Tensor& aims) const {
    if (!directions_.defined()) return aims;
    const at::Tensor projected = aims - ((aims.unsqueeze(1) * directions_).sum(2, true) * directions_).sum(1);
    // Where all captions are the same, nothing would be left to move away from.
    return at::where(projected.norm(2, 1, true) > 0.01 * aims.norm(2, 1, true), projected, aims);
  }

  /// For each image, the sampled point whose gradient gives the best step from the current one.
  at::Tensor best_point(const Objective& objective, Batch& batch, const at::Tensor& current,
                        const at::Tensor& previous) const {
    std::vector<at::Tensor> points(plan.settings.count("samples"));
    for (at::Tensor& point : points) {
      const at::Tensor weights = batch.draw([&](Random& random, at::IntArrayRef) {
        return at::tensor(at::IntArrayRef(draw_triangle_point(random, refined_))).view({3, 1, 1, 1}) / 100;
      });
      point = weights.select(1, 0) * current + weights.select(1, 1) * batch.images + weights.select(1, 2) * previous;
    }
    const at::Tensor all = at::stack(points);  // [samples, queries, ...]
    std::vector<at::Tensor> losses = all.split(views_at_a_time(all.size(0), all.size(1)));
    for (at::Tensor& some : losses) {
      at::Tensor trials = current + plan.alpha * gradient_of(objective, some.flatten(0, 1)).sign().view(some.sizes());
      if (refined_) {
        trials = trials.clamp(batch.images - plan.budget.eps(), batch.images + plan.budget.eps()).clamp(0, 1);
      }
      some = objective(trials.flatten(0, 1)).view({-1, all.size(1)});
    }
    return all.index({at::cat(losses).argmax(0), at::arange(all.size(1))});
  }

  bool refined_;
  at::Tensor directions_;  // a row for each surrogate, which is zero outside its own coordinates
};

AttackInfo declare_dra(bool refined, std::vector<Setting> own) {
  own.insert(own.begin(),
             {"samples", int64_t{5}, "points tried in the triangle at each step", Concern::images, 1, 100});
  AttackInfo info = set_guidance_info(std::move(own), [](int64_t steps, const Plan& plan) {
    return double(steps * scale_views) + 1.5 * double((steps - 1) * plan.settings.count("samples")) +
           (plan.budget.words.any() ? 1 : 0);
  });
  info.make = [refined](const Plan& plan, const Context& context) {
    return std::make_unique<Dra>(plan, context, refined);
  };
  return info;
}

}  // namespace

AttackInfo dra() {
  AttackInfo info = declare_dra(false, {});
  info.name = "dra";
  info.summary = "SGA, with each gradient taken between the clean, the previous and the current image.";
  info.source =
      "Gao et al., Boosting Transferability in Vision-Language Attacks via Diversification along the Intersection "
      "Region of Adversarial Trajectory, arXiv:2403.12445";
  return info;
}

AttackInfo sa_aet() {
  AttackInfo info = declare_dra(
      true, {{"caption_share", 0.4, "of the data's captions (at least 100), whose main direction is left out",
              Concern::images, 0, 1}});
  info.name = "sa-aet";
  info.summary = "DRA, nearer to the clean image, and without the direction that all captions share.";
  info.source =
      "Jia et al., Semantic-Aligned Adversarial Evolution Triangle for High-Transferability Vision-Language Attack, "
      "arXiv:2411.02669";
  return info;
}

}  // namespace misrank
