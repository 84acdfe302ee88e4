#include <ATen/ATen.h>

#include "misrank/attacks/set_guidance.h"

namespace misrank {
namespace {

struct Sga final : SetGuidance {
  using SetGuidance::SetGuidance;

  Guide attack_images(Batch& batch, SignAscent& ascent, const at::Tensor& aims) const override {
    const Objective objective = away_from(context, aims);
    ascent.follow([&](int64_t) { return gradient_over_scales(objective, ascent.images(), batch); }, plan.steps);
    return [&](const at::Tensor& /*clean*/) { return embed_attacked(context, ascent.images()); };
  }
};

}  // namespace

AttackInfo sga() {
  AttackInfo info = set_guidance_info({}, [](int64_t steps, const Plan& plan) {
    return double(steps * scale_views) + (plan.budget.words.any() ? 0.5 : 0);
  });
  info.name = "sga";
  info.summary = "Moves an image at five scales away from all of its attacked captions, and the captions away from it.";
  info.source =
      "Lu et al., Set-level Guidance Attack: Boosting Adversarial Transferability of Vision-Language Pre-training "
      "Models, arXiv:2307.14061";
  info.levels = 2;
  info.make = make_attack<Sga>;
  return info;
}

}  // namespace misrank
