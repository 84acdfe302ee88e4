#include "misrank/load/stages.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "misrank/models/pipeline.h"

namespace misrank {
namespace {

/// Re-identification networks from early 2018 have their bottleneck inside the trunk.
WeightNames head_names(bool early) {
  return early ? WeightNames{{{"^classifier.add_block", "model.fc"}, {"^classifier.classifier", "classifier"}}}
               : WeightNames();
}

void read_head(Stages& stages, const Model& network, const Config& description, const Weights& weights) {
  const bool striped = weights.contains("classifier0.classifier.0.weight");
  const bool whole = weights.contains("classifier.classifier.0.weight");
  stages.early_names = !whole && !striped && weights.contains("model.fc.1.running_mean");
  if (!striped && !whole && !stages.early_names) return;
  if (striped != (stages.parts > 1)) {
    throw description.invalid("pooling", striped ? "stripes, as the weights have a head for each"
                                                 : "no stripes, as the weights have one head");
  }
  const auto name = [&](const char* part) {
    return head_names(stages.early_names).stored((striped ? "classifier0." : "classifier.") + std::string(part))[0];
  };
  const bool narrows = weights.contains(name("add_block.1.running_mean"));
  stages.head =
      HeadConfig{.inputs = feature_width(network, Stage::scored) / stages.parts,
                 .bottleneck = narrows ? weights.shape(name("add_block.0.weight"), 2)[0] : 0,
                 .classes = weights.shape(name("classifier.0.weight"), 2)[0],
                 .parts = stages.parts,
                 .leaky = stages.early_names,
                 .embeds = !striped && description.choice("embedding", stages.early_names ? "pooled" : "bottleneck",
                                                          {"bottleneck", "pooled"}) == "bottleneck"};
}

void read_scales(Stages& stages, const Model& network, const Config& description) {
  stages.scales = description.get("scales", stages.scales);
  if (stages.scales.empty() || stages.scales.size() > 16 || std::ranges::min(stages.scales) < 0.1 ||
      std::ranges::max(stages.scales) > 4) {
    throw description.invalid("scales", "up to 16 factors from 0.1 to 4, such as [1, 0.7071, 0.5]");
  }
  if (stages.scales != std::vector{1.0} && !network.image->reads_any_size()) {
    throw description.invalid("scales", "none, as this network reads one size");
  }
}

/// cirtorch's `m` and `P`: in a file of their own, or in the checkpoint under the name of the data that gave them.
void read_whitening(Stages& stages, const Model& network, ModelFiles& files, const Weights& weights) {
  const Config& description = files.description();
  const std::string named = description.text("whitening", "none");
  if (named == "none") return;
  if (network.reads_text() && !stages.head) {
    throw description.invalid("whitening", "none, as texts would not be whitened alike");
  }

  const std::string stored = fmt::format("meta.Lw.{}.{}.", named, stages.scales.size() > 1 ? "ms" : "ss");
  if (const auto path = files.described_file("whitening")) {
    const auto file = open_tensors(*path);
    if (!file->contains("m") || !file->contains("P")) {
      throw InputError("{}: expected the tensors m and P, for P (x - m). Save those.", path->string());
    }
    stages.whitening_mean = file->read("m").flatten().clone();
    stages.whitening_projection = file->read("P").clone();
  } else if (weights.contains(stored + "P")) {
    stages.whitening_mean = weights.read(stored + "m").flatten();
    stages.whitening_projection = weights.read(stored + "P");
  } else {
    std::string expected = "a file with the tensors m and P";
    const Config known = weights.meta().section("Lw");
    for (const auto& entry : known.json().items()) expected += ", or " + entry.key();
    throw description.invalid("whitening", expected);
  }
  const bool narrowed = stages.head && stages.head->embeds && stages.head->bottleneck > 0;
  const int64_t width = narrowed ? stages.head->bottleneck : feature_width(network, Stage::scored);
  const at::Tensor& projection = stages.whitening_projection;
  if (stages.whitening_mean.numel() != width || projection.dim() != 2 || projection.size(0) == 0 ||
      projection.size(1) != width) {
    throw description.invalid("whitening", fmt::format("an m of [{0}] and a P of [any, {0}], not {1} and {2}", width,
                                                       stages.whitening_mean.sizes().vec(), projection.sizes().vec()));
  }
}

}  // namespace

int64_t feature_width(const Model& model, Stage stage) {
  const at::NoGradGuard no_gradients;
  const Preprocessing& input = model.preprocessing;
  const int64_t small = 64;
  return model.tower(stage)
      .features(at::zeros({1, 3, input.height > 0 ? input.height : small, input.height > 0 ? input.width : small}))
      .size(1);
}

Stages read_stages(const Model& network, const Blueprint& blueprint, ModelFiles& files, const Weights& weights) {
  Stages stages;
  if (!network.image) return stages;
  stages.parts = blueprint.parts;
  stages.flip = files.description().get("flip", blueprint.flips);
  read_head(stages, network, files.description(), weights);
  read_scales(stages, network, files.description());
  read_whitening(stages, network, files, weights);
  return stages;
}

std::string Stages::describe() const {
  std::string text;
  if (head && head->embeds) {
    text += head->bottleneck > 0 ? fmt::format(", a bottleneck of {}", head->bottleneck) : ", a batch norm";
  }
  if (flip) text += "; with the mirrored image";
  if (scales != std::vector{1.0}) text += fmt::format("; at scales {:.3g}", fmt::join(scales, ", "));
  if (whitening_mean.defined()) text += fmt::format("; whitened to width {}", whitening_projection.size(0));
  return text;
}

Model Stages::apply(Model network, const nn::Parameters::Source& stored, const nn::Execution& execution) const {
  if (head) network = with_head(network, *head, {head_names(early_names).over(stored), execution});
  network.pyramid.scales = scales;
  Pipeline pipeline{.flip = flip, .parts = parts};
  if (whitening_mean.defined()) {
    // Whitening magnifies rounding, so it is always in fp32.
    const nn::Layer project =
        nn::linear({whitening_projection.to(execution.device)}, execution.at_most(nn::Precision::fp32));
    pipeline.whitening = [project, mean = whitening_mean.to(execution.device)](const at::Tensor& rows) {
      return project(rows - mean);
    };
  }
  return network.image ? with_pipeline(network, pipeline) : network;
}

}  // namespace misrank
