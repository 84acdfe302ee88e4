#include "misrank/runs/craft/crafting_models.h"

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "misrank/attacks/agreement.h"
#include "misrank/base/progress.h"
#include "misrank/io/safetensors.h"
#include "misrank/runs/setup/cache.h"

namespace misrank {
namespace {

/// One model at each precision in turn. It keeps the last that it loaded, which is usually the one to craft with.
class Candidate {
 public:
  Candidate(const ModelSource& source, const Machine& machine, Towers towers)
      : source_(&source), execution_(machine.crafting), towers_(towers) {}

  const ModelSource& source() const { return *source_; }

  const Model& at(nn::Precision precision) {
    if (!model_ || execution_.precision != precision) {
      model_.reset();
      execution_.precision = precision;
      model_ = source_->load(execution_, towers_);
    }
    return *model_;
  }

  /// Compares that precision's gradients with fp32's, and adds the figures to `checks`.
  bool keeps_strength(nn::Precision precision, const Plan& plan, const Sample& sample, Document& checks) {
    const at::Tensor found = cached(nn::to_string(precision), sample, [&] {
      const Gradients& exact = reference(sample);  // first, so that its memory serves again
      const Gradients fast = sample_gradients(at(precision), sample);
      return at::tensor({agreement(fast.images, exact.images), agreement(fast.texts, exact.texts)});
    });
    const auto of_images = found[0].item<double>();
    const auto of_texts = found[1].item<double>();
    const double needed = of_images >= ample_agreement ? ample_agreement : needed_for_images(plan, after_noise(sample));
    checks.push_back({{"model", source_->name},
                      {"precision", nn::to_string(precision)},
                      {"images", {{"agreement", of_images}, {"needed", needed}}},
                      {"texts", {{"agreement", of_texts}, {"needed", needed_for_texts}}}});
    if (of_images >= needed && of_texts >= needed_for_texts) return true;
    const bool images = of_images < needed;
    notice(fmt::format("{}: {} is too coarse. On {} it agrees with fp32 by {:.2f}, and needs {:.2f}.", source_->name,
                       nn::to_string(precision), images ? "images" : "texts", images ? of_images : of_texts,
                       images ? needed : needed_for_texts));
    return false;
  }

 private:
  /// The reference takes longer than a small attack, so what comes of it is kept.
  at::Tensor cached(std::string_view what, const Sample& sample, const std::function<at::Tensor()>& compute) const {
    std::string key = fmt::format("agreement {} {} {} {} {} {} {}", source_->hash, what, execution_.device.str(),
                                  execution_.has_gpu_units(), nn::to_string(nn::native_precision(execution_.device)),
                                  sample.text_gradients, sample.texts);
    for (const at::Tensor& image : sample.images) key += hash_values(image);
    if (const auto known = read_cached(key)) return *known;
    at::Tensor figures = compute().to(at::kFloat);
    write_cached(key, figures);
    return figures;
  }

  Model plain(Towers towers) const { return source_->load({.tuned = false, .device = execution_.device}, towers); }

  const Gradients& reference(const Sample& sample) {
    return reference_ ? *reference_ : reference_.emplace(sample_gradients(plain(towers_), sample));
  }

  double after_noise(const Sample& sample) {
    const auto compute = [&] {
      const Gradients moved = sample_gradients(plain({.texts = false}), {sample.images, {}}, 2);
      return at::full({1}, agreement(moved.images, reference(sample).images));
    };
    return cached("after noise", sample, compute).item<double>();
  }

  const ModelSource* source_;
  nn::Execution execution_;
  Towers towers_;
  std::optional<Model> model_;
  std::optional<Gradients> reference_;
};

/// The surrogates, and then any causal model.
std::vector<Candidate> candidates_in(const CraftingSources& sources, const Machine& machine) {
  std::vector<Candidate> all;
  all.reserve(sources.surrogates.size() + 1);
  for (const ModelSource& source : sources.surrogates) all.emplace_back(source, machine, sources.towers);
  if (sources.causal) all.emplace_back(*sources.causal, machine, Towers());
  return all;
}

CraftingModels load_all(const CraftingSources& sources, std::vector<Candidate> candidates, const Machine& machine,
                        nn::Precision precision) {
  CraftingModels models{{}, {}, precision};
  for (size_t i = 0; i < sources.surrogates.size(); ++i) models.surrogates.push_back(candidates[i].at(precision));
  if (sources.causal) models.languages.causal = candidates.back().at(precision);
  if (sources.masked) {
    // It only offers words, once for each caption, so it gains nothing from int8.
    nn::Execution predicting = machine.crafting;
    predicting.precision = precision > nn::Precision::bf16 ? nn::native_precision(predicting.device) : precision;
    predicting.gradients = false;
    models.languages.masked = sources.masked->load(predicting, {});
  }
  return models;
}

}  // namespace

Towers towers_for(const Plan& plan, bool has_captions) {
  const AttackInfo& attack = *plan.info;
  return {.images = attack.levels > 0 || attack.uses_soft_captions,
          .texts = has_captions || attack.is_users_own,
          .text_gradients = attack.uses_soft_captions && plan.budget.words.any()};
}

bool CraftingSources::has_precision() const { return !std::ranges::all_of(surrogates, &ModelSource::wrapped); }

CraftingModels CraftingSources::load(const Machine& machine, nn::Precision precision) const {
  return load_all(*this, candidates_in(*this, machine), machine, precision);
}

CraftingModels CraftingSources::load_automatically(const Machine& machine, const Plan& plan,
                                                   const Corpus& corpus) const {
  nn::Precision precision = nn::fastest_precision(machine.crafting.device);
  if (precision == nn::Precision::fp32 || !has_precision() || !plan.info->takes_gradients) {
    return load(machine, machine.crafting.precision);
  }
  const Sample sample = draw_sample(corpus, plan);
  std::vector<Candidate> candidates = candidates_in(*this, machine);
  Document checks = Document::array();
  for (Candidate& candidate : candidates) {
    while (!candidate.source().wrapped && precision != nn::Precision::fp32 &&
           !candidate.keeps_strength(precision, plan, sample, checks)) {
      precision = nn::step_down(precision, machine.crafting.device);
    }
  }
  CraftingModels models = load_all(*this, std::move(candidates), machine, precision);
  models.checks = checks;
  return models;
}

}  // namespace misrank
