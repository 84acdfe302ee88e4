#include "misrank/attacks/feature_attacks.h"

#include <ATen/ATen.h>

namespace misrank {
namespace {

using Images = Surrogate::Images;

at::Tensor joined(const Context& context, const Describe& describe, const at::Tensor& images, Images kind) {
  return join(context, [&](const Surrogate& surrogate) { return describe(surrogate, images, kind); }).rows;
}

}  // namespace

Setting random_start_setting() {
  return {.name = "random_start",
          .default_value = "false",
          .help = "true: start from uniform noise within eps",
          .choices = {"false", "true"}};
}

bool starts_at_random(const Settings& settings) { return settings.choice("random_start") == "true"; }

SignAscent paper_ascent(Batch& batch, const Plan& plan) {
  SignAscent ascent(batch, plan, {.forget_clipped = false});
  if (starts_at_random(plan.settings)) ascent.random_start();
  return ascent;
}

Setting features_setting() {
  return {
      .name = "features",
      .default_value = "descriptor",
      .help =
          "descriptor: the embedding of one view; pooled: before any head; scored: with flips, scales and whitening",
      .choices = {"descriptor", "pooled", "scored"}};
}

Stage stage_of(const Settings& settings) {
  const std::string& name = settings.choice("features");
  return name == "pooled" ? Stage::pooled : name == "scored" ? Stage::scored : Stage::descriptor;
}

Objective distance_from_clean(const Context& context, const Batch& batch, const Describe& describe) {
  return
      [&context, describe, clean = joined(context, describe, batch.images, Images::clean)](const at::Tensor& images) {
        return (joined(context, describe, images, Images::attacked) - clean).square().sum(1);
      };
}

Objective against_clean(const Context& context, const Batch& batch, const Describe& describe) {
  return
      [&context, describe, clean = joined(context, describe, batch.images, Images::clean)](const at::Tensor& images) {
        return -(joined(context, describe, images, Images::attacked) * clean).sum(1);
      };
}

Describe raw_features(Stage stage) {
  return [stage](const Surrogate& surrogate, const at::Tensor& images, Images kind) {
    return surrogate.features(images, stage, kind)[0];
  };
}

Describe unit_features(Stage stage) {
  return [stage](const Surrogate& surrogate, const at::Tensor& images, Images kind) {
    return unit_rows(surrogate.features(images, stage, kind)[0]);
  };
}

}  // namespace misrank
