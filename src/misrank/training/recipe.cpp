#include "misrank/training/recipe.h"

#include <cmath>
#include <numbers>

#include "misrank/attacks/planning.h"
#include "misrank/base/error.h"

namespace misrank {
namespace {

using Kind = Recipe::Kind;

Kind kind_of(const RecipeRequest& request) {
  if (request.adversarial && request.adversarial != "odfa" && request.adversarial != "fare") {
    throw InputError("--adversarial {}: expected odfa or fare.", *request.adversarial);
  }
  if (request.adversarial != "fare") return request.from_scratch ? Kind::scratch : Kind::fine_tune;
  if (request.from_scratch) throw InputError("--adversarial fare keeps a model near its original. Train that first.");
  return Kind::fare;
}

std::optional<Plan> plan_training_attack(const RecipeRequest& request) {
  AttackRequest attack = request.attack;
  if (!request.adversarial) {
    if (!attack.eps && !attack.alpha && !attack.steps) return std::nullopt;
    throw IdleOption(attack.eps ? "--eps" : attack.alpha ? "--alpha" : "--steps", "there is no --adversarial");
  }
  attack.settings.clear();
  attack.name = request.adversarial == "odfa" ? "odfa" : "pgd";  // FARE's attack takes PGD's steps
  if (request.adversarial == "fare" && attack.eps.value_or("paper") == "paper") attack.eps = "4/255";
  return plan_attack(attack, false);
}

}  // namespace

std::vector<Setting> recipe_settings(const RecipeRequest& request) {
  const Kind kind = kind_of(request);
  constexpr Concern any = Concern::either;
  const double pretrained_rate = !request.convolutional ? 1e-5 : kind == Kind::fare ? 1e-4 : 1e-3;
  const double rate = kind == Kind::scratch ? 0.1 : pretrained_rate;
  std::vector<Setting> settings{{"rate", rate, "the backbone's learning rate", any, 0, 10},
                                {"weight_decay", kind == Kind::fine_tune ? 5e-4 : 1e-4, "of every weight", any, 0, 1},
                                {"pad", int64_t{kind == Kind::scratch ? 4 : 10},
                                 "the largest shift in pixels, up to an eighth of the side", any, 0, 1024},
                                {.name = "padding",
                                 .default_value = "black",
                                 .help = "what a shift brings in: black, or the edge",
                                 .choices = {"black", "edge"}}};
  if (kind == Kind::fine_tune) {
    settings.insert(settings.end(),
                    {{"head_rate", 0.01, "the head's learning rate", any, 0, 10},
                     {"bottleneck", int64_t{512}, "the width of a new head; 0 for its batch norm alone", any, 0, 65536},
                     {"dropout", 0.5, "before the classifier", any, 0, 0.99}});
    // New statistics cost a pretrained ResNet a third of its mAP, which few images cannot win back.
    settings.push_back({.name = "statistics",
                        .default_value = request.images < 2000 ? "stored" : "batch",
                        .help = "of the backbone's batch norms: batch, or stored (the default for under 2000 images)",
                        .choices = {"batch", "stored"}});
  }
  if (request.adversarial == "odfa") {
    settings.insert(
        settings.end(),
        {{"every", int64_t{40}, "the first batch of an epoch is attacked, and then one in this many", any, 1, 1e9},
         {"weight", 0.1, "of the attacked images' loss", any, 0, 100}});
  }
  return settings;
}

Recipe plan_recipe(const RecipeRequest& request) {
  const Kind kind = kind_of(request);
  return {.kind = kind,
          .epochs = request.epochs.value_or(kind == Kind::scratch ? 300
                                            : kind == Kind::fare  ? 10
                                                                  : 60),
          .batch = request.batch.value_or(kind == Kind::scratch ? 128 : 32),
          .settings = Settings(recipe_settings(request), request.attack.settings, "this training"),
          .attack = plan_training_attack(request)};
}

double Recipe::rate_share(double progress) const {
  if (kind == Kind::fine_tune) return progress < 2.0 / 3 ? 1 : 0.1;
  if (kind == Kind::scratch) return progress < 0.5 ? 1 : progress < 0.75 ? 0.1 : 0.01;
  constexpr double warm_up = 0.07;
  return progress < warm_up ? progress / warm_up
                            : (1 + std::cos(std::numbers::pi * (progress - warm_up) / (1 - warm_up))) / 2;
}

}  // namespace misrank
