#include <fmt/ranges.h>

#include <algorithm>

#include "misrank/load/convnets.h"

namespace misrank {
namespace {

Blueprint read_transformers_resnet(ModelFiles& files, const Config& config, const Weights& weights) {
  config.require<std::string>("hidden_act", "relu");
  const bool basic = config.text("layer_type") == "basic";
  if (!basic) config.require<std::string>("layer_type", "bottleneck");
  const ResNetConfig usual;
  const ResNetConfig sizes{.stem = config.size("embedding_size", usual.stem),
                           .depths = config.get("depths", usual.depths),
                           .widths = config.get("hidden_sizes", usual.widths),
                           .narrowing = basic ? 0 : 4,
                           .stride_first_stage = config.get("downsample_in_first_stage", false),
                           .stride_first_conv = config.get("downsample_in_bottleneck", false)};
  if (sizes.depths.empty() || sizes.depths.size() != sizes.widths.size() || std::ranges::min(sizes.depths) < 1) {
    throw config.invalid("depths", "a positive count for each of hidden_sizes");
  }

  WeightNames names{{{"^stem.", "^embedder.embedder."},
                     {".path.", ".layer."},
                     {".projection.", ".shortcut."},
                     {".conv.", ".convolution."},
                     {".norm.", ".normalization."}}};
  for (size_t stage = 0; stage < sizes.depths.size(); ++stage) {
    names.replacements.emplace_back(fmt::format("^stages.{}.", stage),
                                    fmt::format("^encoder.stages.{}.layers.", stage));
  }
  if (weights.contains("resnet.embedder.embedder.convolution.weight")) names.replacements.emplace_back("^", "resnet.");
  return convnet_blueprint({resnet(sizes, names.replacements, files.description()),
                            read_image_processor(files, "ConvNext"), "mean", "classifier.1"},
                           files.description(), weights);
}

Blueprint read_timm(ModelFiles& files, const Config& config, const Weights& weights) {
  // timm's other variants have the same weight names and further layers, so they are refused by name.
  const std::vector<int64_t> narrow{64, 128, 256, 512};
  const std::map<std::string, ResNetConfig> known{
      {"resnet18", {.depths = {2, 2, 2, 2}, .widths = narrow, .narrowing = 0}},
      {"resnet26", {.depths = {2, 2, 2, 2}}},
      {"resnet34", {.widths = narrow, .narrowing = 0}},
      {"resnet50", {}},
      {"resnet101", {.depths = {3, 4, 23, 3}}},
      {"resnet152", {.depths = {3, 8, 36, 3}}},
      {"wide_resnet50_2", {.narrowing = 2}},
      {"wide_resnet101_2", {.depths = {3, 4, 23, 3}, .narrowing = 2}}};
  const auto found = known.find(config.text("architecture"));
  if (found == known.end()) {
    throw config.invalid("architecture", "resnet18, 26, 34, 50, 101 or 152, wide_resnet50_2 or wide_resnet101_2");
  }
  const Config arguments = config.section("model_args");
  for (const auto& argument : arguments.json().items()) {
    const std::string& key = argument.key();
    const bool harmless = key == "in_chans" || key == "num_classes" || key == "global_pool" ||
                          key == "zero_init_last" || key.starts_with("drop_");
    if (!harmless && arguments.has(key)) throw arguments.invalid(key, "the architecture with no such argument");
  }
  for (const Config* settings : {&config, &arguments}) {
    if (!settings->text("global_pool").empty()) settings->require<std::string>("global_pool", "avg");
  }

  const Config& description = files.description();
  const ImageInput input = read_timm_input(config.section("pretrained_cfg"), description);
  return convnet_blueprint({resnet(found->second, resnet_names({}), description), input, "mean", "fc"}, description,
                           weights);
}

}  // namespace

Family resnet_family() {
  return {"ResNet, as transformers saves it", "resnet", "images and class scores", "microsoft/resnet-50",
          read_transformers_resnet};
}

Family timm_resnet_family() {
  return {"ResNet-18 to 152 and Wide ResNet, as timm saves them", "timm", "images and class scores",
          "timm/resnet18.a1_in1k, timm/resnet50.a1_in1k", read_timm};
}

}  // namespace misrank
