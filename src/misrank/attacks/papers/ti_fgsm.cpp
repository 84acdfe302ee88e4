#include <ATen/ATen.h>

#include "misrank/attacks/objectives.h"
#include "misrank/attacks/views.h"
#include "misrank/models/resizing.h"

namespace misrank {
namespace {

struct TiFgsm final : Attack {
  TiFgsm(const Plan& plan, const Context& context) : plan(plan), context(context) {}

  Proposal propose(Batch& batch) const override {
    SignAscent ascent(batch, plan, {.momentum = plan.settings.number("momentum")});
    if (!can_aim_at_captions(context)) ascent.random_step();
    const Objective objective = away_from_captions_or_self(context, batch);
    const auto diverse = [&](const at::Tensor& images) {
      return objective(diverse_inputs(images, batch.queries, plan.settings.number("diversity")));
    };
    const auto blurred = [&](int64_t) {
      return gaussian_blur(gradient_of(diverse, ascent.images()), at::linspace(-3, 3, plan.settings.count("kernel")),
                           "same");
    };
    ascent.follow(blurred, plan.steps);
    return {ascent.images()};
  }

  const Plan& plan;
  const Context& context;
};

}  // namespace

AttackInfo ti_fgsm() {
  constexpr Concern images = Concern::images;
  return {
      .name = "ti-fgsm",
      .summary = "Steps along a blurred gradient, which stands in for shifted copies of the image.",
      .source =
          "Dong et al., Evading Defenses to Transferable Adversarial Examples by Translation-Invariant Attacks, "
          "arXiv:1904.02884",
      .levels = 16,
      .schedule = ten_even_steps(),
      .settings = {{"kernel", int64_t{15}, "the side of the Gaussian kernel, in pixels", images, 1, 255},
                   {"diversity", 0.5, "DI: the chance that a step shrinks and pads the image", images, 0, 1},
                   {"momentum", 0.0, "decay of the summed gradients", images, 0, 2}},
      .make = make_attack<TiFgsm>,
  };
}

}  // namespace misrank
