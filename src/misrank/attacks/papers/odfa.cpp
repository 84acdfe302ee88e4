// ODFA lowers |u + u0|^2 for unit embeddings u and u0, which is 2 + 2 cos(u, u0). ODFA-MS does that at several scales.

#include <ATen/ATen.h>

#include <numbers>

#include "misrank/attacks/feature_attacks.h"
#include "misrank/base/error.h"
#include "misrank/models/pipeline.h"
#include "misrank/nn/autograd.h"
#include "misrank/nn/repeatable.h"

namespace misrank {
namespace {

int64_t random_steps(const Settings& settings) {
  return settings.choice("first_step") == "random" && !starts_at_random(settings) ? 1 : 0;
}

at::Tensor resized_like(const at::Tensor& images, const at::Tensor& other) {
  return nn::bilinear(images, {other.size(2), other.size(3)});
}

/// The paper resizes each scale's gradient to the full size, where its code differentiates the resizing.
nn::Layer scaled_view(double scale, bool as_paper, bool any_size) {
  return [=](const at::Tensor& images) {
    if (scale == 1) return images;
    const auto resize_back = [like = images.detach()](const at::Tensor& small) { return resized_like(small, like); };
    const at::Tensor small =
        as_paper ? nn::with_gradient(images, rescale(images.detach(), scale), resize_back) : rescale(images, scale);
    return any_size ? small : resize_back(small);
  };
}

/// The scales' unit features: side by side as in the paper, or fused.
Describe multi_scale_features(bool as_paper) {
  return [as_paper](const Surrogate& surrogate, const at::Tensor& images, Surrogate::Images kind) {
    const Model& model = surrogate.model();
    const std::vector<double> usual{1, std::numbers::sqrt2 / 2, 0.5};
    std::vector<nn::Layer> views;
    for (const double scale : model.pyramid.scales.size() > 1 ? model.pyramid.scales : usual) {
      views.push_back(scaled_view(scale, as_paper, model.tower(Stage::descriptor).reads_any_size()));
    }
    std::vector<at::Tensor> scales = surrogate.features(images, Stage::descriptor, kind, views);
    for (at::Tensor& rows : scales) rows = unit_rows(rows);
    return as_paper ? at::cat(scales, 1) : fuse_scales(scales, model.pyramid.power);
  };
}

struct Odfa final : Attack {
  Odfa(const Plan& plan, const Context& context, Describe describe)
      : plan(plan), context(context), describe(std::move(describe)) {}

  Proposal propose(Batch& batch) const override {
    SignAscent ascent = paper_ascent(batch, plan);
    if (random_steps(plan.settings) > 0) ascent.random_step();
    ascent.climb(against_clean(context, batch, describe), plan.steps - random_steps(plan.settings));
    return {ascent.images()};
  }

  const Plan& plan;
  const Context& context;
  Describe describe;
};

AttackInfo declare_odfa(const Setting& own) {
  Schedule schedule = grey_level_steps();
  schedule.passes = [](int64_t steps, const Plan& plan) { return double(steps - random_steps(plan.settings)); };
  const Setting first_step{
      .name = "first_step",
      .default_value = "random",
      .help = "random: seeded signs; gradient: the rounding residue of a zero gradient, as in the paper's code",
      .choices = {"random", "gradient"}};
  const auto check = [](const Plan& plan) {
    if (starts_at_random(plan.settings) && plan.settings.was_assigned("first_step")) {
      throw IdleOption("--set first_step", "a random start has a gradient");
    }
  };
  return {.name = {},
          .summary = {},
          .source = odfa_paper,
          .levels = 16,
          .schedule = schedule,
          .settings = {first_step, random_start_setting(), own},
          .check = check};
}

}  // namespace

AttackInfo odfa() {
  AttackInfo info = declare_odfa(features_setting());
  info.name = "odfa";
  info.summary = "Turns an image's embedding toward its opposite.";
  info.make = [](const Plan& plan, const Context& context) {
    return std::make_unique<Odfa>(plan, context, unit_features(stage_of(plan.settings)));
  };
  return info;
}

AttackInfo odfa_ms() {
  AttackInfo info = declare_odfa(
      {.name = "form",
       .default_value = "code",
       .help = "code: attack the fused embedding; paper: attack each scale, and average the resized gradients",
       .choices = {"code", "paper"}});
  info.name = "odfa-ms";
  info.summary = "ODFA at the model's own scales, or else at 1, 0.71 and 0.5.";
  info.make = [](const Plan& plan, const Context& context) {
    return std::make_unique<Odfa>(plan, context, multi_scale_features(plan.settings.choice("form") == "paper"));
  };
  return info;
}

}  // namespace misrank
