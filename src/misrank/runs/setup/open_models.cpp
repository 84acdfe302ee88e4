#include "misrank/runs/setup/open_models.h"

#include <fmt/format.h>

#include <algorithm>

#include "misrank/attacks/ranking/objective.h"
#include "misrank/base/progress.h"
#include "misrank/load/checkpoint.h"
#include "misrank/load/wrapped.h"

namespace misrank {
namespace {

ModelSource find_or_open(const std::string& name, const Options& options, bool identify) {
  const auto supplied = options.find_model ? options.find_model(name, identify) : nullptr;
  if (!supplied) return open_checkpoint(name);
  ModelSource model = *supplied;
  if (options.allows_random_models && model.wrapped) look_for_randomness(model);
  if (model.random_function.empty()) return model;
  if (!options.allows_random_models) {
    throw InputError(
        "{}: {} is random: the same input gave two results. Turn off dropout and augmentation, as .eval() does. Only "
        "`audit` takes a random model.",
        name, model.random_function);
  }
  model.hash = name;  // nothing else tells it from another
  return model;
}

void require_image_tower(const ModelSource& model) {
  if (!model.reads_images) throw InputError("{} has no image tower. Use an image or image-text model.", model.name);
}

}  // namespace

ModelSource open_quietly(const std::string& name, const Options& options) { return find_or_open(name, options, false); }

ModelSource open_model(const std::string& name, const Options& options) {
  ModelSource model = find_or_open(name, options, true);
  notice(fmt::format("Model {}: {}", name, model.pipeline));
  return model;
}

std::vector<ModelSource> open_models(const std::vector<std::string>& names, const Options& options) {
  std::vector<ModelSource> models;
  for (const std::string& name : names) {
    ModelSource model = open_model(name, options);
    if (const auto same = std::ranges::find(models, model.hash, &ModelSource::hash); same != models.end()) {
      throw InputError("{} and {} are the same model. Keep one.", same->name, name);
    }
    models.push_back(std::move(model));
  }
  return models;
}

void check_precision(const Options& options, const std::vector<ModelSource>& models) {
  if (options.precision != "auto" && std::ranges::all_of(models, &ModelSource::wrapped)) {
    throw InputError("--precision would do nothing, because a Python model runs in its own. Remove it.");
  }
}

void check_attack(const Plan& plan, const std::vector<ModelSource>& surrogates, bool data_has_captions,
                  bool data_has_classes) {
  const AttackInfo& attack = *plan.info;
  const bool needs_class_scores =
      attack.needs_class_scores || (data_has_classes && get_ranking_metric(plan) != nullptr);
  for (const ModelSource& model : surrogates) {
    if (!needs_class_scores) {
      if (attack.runs_models || model.classes == 0) require_image_tower(model);
    } else if (model.classes == 0) {
      throw InputError(
          "{} needs class scores, and {} gives none. Use a classifier, a model from `misrank train`, or an attack such "
          "as odfa.",
          attack.name, model.name);
    }
    if (attack.needs_text && !model.reads_text && !(attack.takes_states && model.fuses)) {
      throw InputError(
          "{} needs a text tower, and {} has none. Use an image-text model such as google/siglip-base-patch16-224, or "
          "{}.",
          attack.name, model.name, model.fuses ? "co-attack --set states=fused" : "an image attack such as odfa");
    }
    if (attack.uses_masked_model && !attack.needs_text && plan.budget.words.any() && !model.reads_text) {
      throw InputError("{} has no text tower, so {} cannot choose words for it. Use --max-words 0.", model.name,
                       attack.name);
    }
    if (attack.needs_fusion(plan.settings) && !model.fuses) {
      throw InputError("--set states=fused: {} never reads an image and a text together. Use ALBEF, TCL or BLIP.",
                       model.name);
    }
    if (attack.uses_soft_captions && plan.budget.words.any() && model.wrapped) {
      throw InputError(
          "{} changes words through a model's token vectors, which {} does not offer. Use --max-words 0, an attack "
          "such as sga, or a model from misrank.load with this one as --target.",
          attack.name, model.name);
    }
    if (attack.schedule && attack.takes_gradients && plan.budget.levels > 0) {
      model.require_gradients(needs_class_scores);
    }
  }
  attack.check_surrogates(plan, {data_has_captions && std::ranges::all_of(surrogates, &ModelSource::reads_text),
                                 std::ranges::all_of(surrogates, &ModelSource::convolutional)});
}

void require_masked_model(const ModelSource& model) {
  if (!model.predicts_masked_words) {
    throw InputError("--masked-model {}: does not predict masked words. Use one such as {}.", model.name,
                     default_masked_model);
  }
}

void require_fluency_model(const ModelSource& model) {
  if (!model.predicts_next_token) {
    throw InputError("--fluency-model {}: does not predict next words. Use one such as {}.", model.name,
                     default_fluency_model);
  }
}

bool can_score(const ModelSource& model, const Dataset& dataset) {
  if (dataset.is_entailment()) return model.judges_entailment;
  if (dataset.kind == Dataset::Kind::classification) return model.classes == std::ssize(dataset.classes);
  return model.reads_images && (model.reads_text || !dataset.has_captions());
}

void require_can_score(const ModelSource& model, const Dataset& dataset) {
  if (can_score(model, dataset)) return;
  if (dataset.kind == Dataset::Kind::classification) {
    throw InputError(
        "{} scores {} classes, and the data has {}. Use a model that was trained on it, or search it with --protocol "
        "classes.",
        model.name, model.classes, dataset.classes.size());
  }
  require_image_tower(model);
  if (dataset.is_entailment()) {
    throw InputError(
        "{} has no entailment head. Score with an ALBEF or TCL that has one; for an attack, name it as --target.",
        model.name);
  }
  throw InputError(
      "{} has no text tower, so it cannot search captioned data. Use an image-text model such as "
      "google/siglip-base-patch16-224, or data with classes.",
      model.name);
}

}  // namespace misrank
