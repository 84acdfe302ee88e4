#include "misrank/report/page/explainer.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "misrank/base/progress.h"
#include "misrank/io/image.h"
#include "misrank/metrics/flatness.h"
#include "misrank/models/gradcam.h"
#include "misrank/report/page/pictures.h"
#include "misrank/runs/folder/record.h"
#include "misrank/runs/folder/saved_run.h"
#include "misrank/runs/setup/open_models.h"

namespace misrank {
namespace {

constexpr int64_t default_sample = 8;

bool is_native(const Outcome& run) { return run.record.at("settings").at("canvas") == "native"; }

/// As scoring reads a saved image.
at::Tensor as_input(const Model& model, const Outcome& run, const at::Tensor& image) {
  return model.preprocessing.keeps(image, is_native(run)) ? image : model.preprocessing(image);
}

at::Tensor as_batch(const Model& model, const at::Tensor& input) {
  return to_unit_range(input).unsqueeze(0).to(model.device);
}

/// `map` has its rows of values, from 0 to 255.
Document describe_heat(const at::Tensor& input, const at::Tensor& map, int64_t side) {
  const at::Tensor scaled = map / map.max().clamp_min(1e-30);
  const at::Tensor levels = (255 * scaled).round().to(at::kInt).contiguous();
  std::vector<std::span<const int>> rows;
  rows.reserve(levels.size(0));
  for (int64_t row = 0; row < levels.size(0); ++row)
    rows.emplace_back(levels[row].const_data_ptr<int>(), levels.size(1));
  return {{"picture", picture(under_heat(input, scaled), side)}, {"map", fmt::format("{}", rows)}};
}

}  // namespace

Explainer::Explainer(const Options& options, const std::vector<Outcome>& outcomes)
    : options_(options), machine_(options), sources_(open_models(options.models, options)) {
  for (const ModelSource& source : sources_) {
    const auto scored = [&](const Outcome& outcome) {
      return std::ranges::any_of(std::array{"surrogates", "targets", "models"}, [&](const char* key) {
        return lists_model(outcome.record.value(key, Document::array()), source);
      });
    };
    if (std::ranges::none_of(outcomes, scored)) {
      throw InputError(
          "--model {}: is none of the models that these results were scored with, or has changed. Remove it.",
          source.name);
    }
  }
}

const Model* Explainer::load(const Outcome& run, const std::string& name, bool plain) {
  const Document& recorded = recorded_model(run.record, name);
  const std::string hash = recorded.at("hash");
  const bool given = std::ranges::contains(sources_, hash, &ModelSource::hash);
  if (recorded.value("pipeline", "").ends_with(wrapped_architecture) && (plain || !given)) {
    notes_.insert(
        fmt::format(fmt::runtime(plain ? "{} has no Grad-CAM, because a Python model hides its layers."
                                       : "{} has no flatness. Give that same Python model again, as --model."),
                    name));
    return nullptr;
  }
  for (const char* defence : {"defence", "target-defence"}) {
    if (!run.record.at("settings").value(defence, Document()).is_null())
      notes_.insert("Grad-CAM and flatness read the saved images without any defence.");
  }
  if (model_ && loaded_ == std::pair(hash, plain)) return &*model_;
  if (!given) {
    try {
      if (sources_.emplace_back(open_model(name, options_)).hash != hash) throw InputError("It has changed.");
    } catch (const InputError& error) {
      throw InputError("{} was scored with {}, which is needed again. {} Name its place with --model.",
                       run.folder.string(), name, error.what());
    }
  }
  model_.reset();
  loaded_ = {hash, plain};
  const nn::Execution execution =
      plain ? nn::Execution{.tuned = false, .device = machine_.scoring.device} : machine_.scoring;
  return &model_.emplace(std::ranges::find(sources_, hash, &ModelSource::hash)->load(execution, {}));
}

Document Explainer::gradcam(const Outcome& run, const Standing& standing, const Shown& query,
                            const at::Tensor& answer) {
  const Model* model = load(run, standing.entry.at("model"), true);
  if (model == nullptr) return nullptr;
  const at::Tensor input = as_input(*model, run, query.image);
  const at::Tensor image = as_batch(*model, input);
  if (model->fusion && !query.caption.empty()) {
    const WordMaps maps = cross_attention_gradcam(*model, image, query.caption);
    Document words = Document::array();
    for (const auto& [word, map] : maps.words) {
      words.push_back(describe_heat(input, map, 96));
      words.back()["word"] = word;
    }
    return {{"whole", describe_heat(input, maps.whole, 256)}, {"words", words}};
  }
  const at::Tensor partner =
      query.caption.empty()
          ? unit_rows(model->image_features(as_batch(*model, as_input(*model, run, answer)), Stage::descriptor))
          : model->encode_text({query.caption});
  return {{"whole", describe_heat(input, misrank::gradcam(similarity_to(*model, partner), image), 256)},
          {"words", Document::array()}};
}

std::vector<Point> Explainer::flatness(const Outcome& run) {
  const Document& surrogates = run.record.at("surrogates");
  const Model* model = load(run, (surrogates.empty() ? run.record.at("targets") : surrogates).at(0).at("name"), false);
  if (model == nullptr) return {};
  const at::NoGradGuard no_gradients;
  const auto encode = [&](const at::Tensor& images) {
    const bool fits = model->preprocessing.keeps(images, is_native(run));
    return model->encode_image((fits ? images : model->preprocessing.of_batch(images)).to(model->device)).cpu();
  };
  const auto read = [&](const std::string& name, const std::string& hash) {
    if (const auto problem = file_problem(run.folder / name, hash))
      throw InputError("{} Restore it, or remove --flatness.", *problem);
    return to_unit_range(read_image(run.folder / name));
  };
  const std::vector<SavedItem> items = SavedRun(run.folder).items;
  const int64_t count = std::min(options_.sample.value_or(default_sample), std::ssize(items));
  Progress progress("Flatness of " + run.folder.string(), static_cast<double>(count));
  at::Tensor sum = at::zeros({std::ssize(flatness_distances)});
  for (int64_t i = 0; i < count; ++i) {
    progress.update(static_cast<double>(i));
    const SavedItem& item = items[i * std::ssize(items) / count];
    const at::Tensor partner = model->reads_text() && !item.captions.empty()
                                   ? model->encode_text(item.captions).mean(0).cpu()
                                   : encode(read(item.clean_image(), item.clean_image_hash).unsqueeze(0))[0];
    sum += misrank::flatness(encode, read(item.image(), item.image_hash), partner, Random(0, item.index));
  }
  std::vector<Point> points{{0, 0}};
  for (int64_t i = 0; i < sum.size(0); ++i)
    points.push_back({flatness_distances.at(i), sum[i].item<double>() / double(count)});
  return points;
}

}  // namespace misrank
