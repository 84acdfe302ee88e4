#include "misrank/runs/craft/tensor_attack.h"

#include <ATen/ATen.h>

#include "misrank/attacks/planning.h"
#include "misrank/base/device.h"
#include "misrank/base/progress.h"
#include "misrank/runs/craft/sweep.h"
#include "misrank/runs/setup/open_models.h"
#include "misrank/text/words.h"

namespace misrank {
namespace {

std::vector<std::vector<Caption>> split_all(const std::vector<std::vector<std::string>>& captions, int64_t images) {
  if (!captions.empty() && std::ssize(captions) != images) {
    throw InputError("There are {} images, and captions for {}. Give a caption, or a list, for each image.", images,
                     captions.size());
  }
  std::vector<std::vector<Caption>> all(images);
  for (size_t i = 0; i < captions.size(); ++i) {
    if (captions[i].empty()) throw InputError("captions[{}]: is empty. Give every image a caption.", i);
    for (const std::string& text : captions[i]) {
      check_caption(text, fmt::format("captions[{}]", i));
      all[i].push_back(split_caption(text));
    }
  }
  return all;
}

}  // namespace

TensorAttack::TensorAttack(const Options& options) {
  const std::vector<Cell> cells = plan_sweep(options, true);
  if (!cells.front().name.empty()) {
    throw InputError("An attack on tensors has one setting of each option. Make one for each.");
  }
  options_ = cells.front().options;
  const Plan& plan = cells.front().plan;
  const Machine machine(options_, true);
  for (const std::string& name : options_.models) sources_.surrogates.push_back(open_quietly(name, options_));
  check_attack(plan, sources_.surrogates, false);
  check_precision(options_, sources_.surrogates);
  sources_.towers = towers_for(plan, true);
  if (plan.info->uses_soft_captions && plan.budget.words.any()) {
    require_fluency_model(
        sources_.causal.emplace(open_quietly(options_.fluency_model.value_or(default_fluency_model), options_)));
  }
  if (plan.info->uses_masked_model && plan.budget.words.any()) {
    require_masked_model(
        sources_.masked.emplace(open_quietly(options_.masked_model.value_or(default_masked_model), options_)));
  }
}

TensorAttack::Result TensorAttack::operator()(const at::Tensor& images,
                                              const std::vector<std::vector<std::string>>& captions) const {
  const Machine machine(options_, true);
  const ModelSource& first_model = sources_.surrogates.front();
  first_model.preprocessing.check(images, first_model.name);
  const at::Tensor clean = (images.is_inference() ? images.clone() : images.detach()).cpu();
  if (!clean.equal(clean.clamp(0, 1))) {
    throw InputError("The pixels must lie from 0 to 1. Move any normalisation into the model.");
  }
  const int64_t count = clean.size(0);
  const std::vector<std::vector<Caption>> split = split_all(captions, count);
  const Plan plan = plan_attack(options_.attack, !captions.empty());
  const Corpus corpus{count, [&](int64_t item) { return clean[item]; }, [&](int64_t item) { return split[item]; }};
  const CraftingModels& models = [&]() -> const CraftingModels& {
    const std::scoped_lock lock(loading_);
    if (models_) return *models_;
    return models_.emplace(options_.precision == "auto" ? sources_.load_automatically(machine, plan, corpus)
                                                        : sources_.load(machine, machine.crafting.precision));
  }();
  Crafter crafter(plan, models.surrogates, corpus, models.languages, options_.seed.value_or(0));

  Result all{at::empty(clean.sizes()), {}, crafter.cost()};
  int64_t stalled = 0;
  const auto craft = [&](int64_t first, int64_t size) {
    Batch batch{clean.narrow(0, first, size), {}, [](double) { console().check_interrupt(); }};
    for (int64_t item = first; item < first + size; ++item) {
      batch.queries.push_back({item, split[item], Random(options_.seed.value_or(0), item)});
    }
    const Crafted crafted = crafter.craft(batch);
    all.images.narrow(0, first, size).copy_(plan.budget.levels > 0 ? to_unit_range(crafted.images) : batch.images);
    all.captions.insert(all.captions.end(), crafted.captions.begin(), crafted.captions.end());
    all.cost += crafted.cost;
    stalled += std::ranges::count(batch.queries, true, &Query::stalled);
  };
  ShrinkingParts(std::clamp<int64_t>(machine.most_pixels / (clean.size(2) * clean.size(3)), 1,
                                     machine.batch_for(plan, first_model.preprocessing)))
      .run(count, craft);
  if (stalled > 0) {
    notice(fmt::format("The gradient was zero for {} of {} images, so they are barely attacked.", stalled, count));
  }
  all.images = all.images.to(images.device());
  return all;
}

}  // namespace misrank
