#include "misrank/load/convnets.h"

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include "misrank/models/convnet.h"
#include "misrank/models/densenet.h"
#include "misrank/models/heads.h"
#include "misrank/models/vgg.h"

namespace misrank {
namespace {

struct Pooling {
  std::string name;  // in words
  int64_t width;
  std::function<nn::Layer(const nn::Parameters&)> build;
  double power = 1;  // GeM's, which also fuses scales
};

Pooling fixed(std::string name, int64_t width, const nn::Layer& layer) {
  return {std::move(name), width, [layer](const nn::Parameters&) { return layer; }};
}

Pooling read_gem(const Convnet& convnet, const Config& description, const Weights& weights) {
  const bool learned = weights.contains(convnet.gem_power);
  if (learned) weights.check(convnet.gem_power, {1});
  const double power = learned ? weights.read(convnet.gem_power).item<double>() : description.get("gem_power", 3.0);
  if (power < 0.1 || power > 30) {
    throw description.invalid("gem_power", fmt::format("a power from 0.1 to 30, not {}", power));
  }
  const auto build = [=, name = convnet.gem_power](const nn::Parameters& parameters) {
    return gem_pooling(learned ? (parameters / stored_scope).tensor(name, {1})
                               : at::full({1}, power, parameters.execution().device));
  };
  return {fmt::format("GeM pooling of power {:.3g}", power), convnet.trunk.width, build, power};
}

Pooling read_pooling(const std::string& kind, const Convnet& convnet, const Config& description,
                     const Weights& weights) {
  const int64_t width = convnet.trunk.width;
  if (kind == "gem") return read_gem(convnet, description, weights);
  if (kind == "max") return fixed("max pooling", width, max_pooling);
  if (kind == "stripes") return fixed(fmt::format("{} stripes", stripes), stripes * width, stripe_pooling);
  if (kind == "mean+max") {
    return fixed("mean and max pooling", 2 * width,
                 [](const at::Tensor& map) { return at::cat({mean_pooling(map), max_pooling(map)}, 1); });
  }
  if (kind != "hidden") return fixed("mean pooling", width, mean_pooling);
  const int64_t hidden = weights.shape("classifier.0.weight", 2)[0];
  return {"two hidden layers", hidden, [=](const nn::Parameters& parameters) {
            return vgg_hidden_layers(width, hidden, parameters / stored_scope / "classifier");
          }};
}

std::string with_last_stride(const std::string& name, int64_t stride) {
  return stride == 2 ? name : name + " and a last stride of 1";
}

}  // namespace

Trunk resnet(ResNetConfig config, WeightNames::Replacements names, const Config& description) {
  config.last_stride = description.size("last_stride", config.last_stride, 2);
  const std::string name = fmt::format("ResNet with {} {} blocks", fmt::join(config.depths, "+"),
                                       config.narrowing == 0 ? "basic" : "bottleneck");
  return {with_last_stride(name, config.last_stride), config.widths.back(), std::move(names),
          [config](const nn::Parameters& parameters) { return resnet_trunk(config, parameters); }};
}

WeightNames::Replacements resnet_names(const ResNetParts& parts, const std::string& prefix) {
  WeightNames::Replacements names{{"^stem.conv", prefix + parts.stem},
                                  {"^stem.norm", prefix + parts.norm},
                                  {".projection.conv", ".downsample.0"},
                                  {".projection.norm", ".downsample.1"}};
  for (size_t i = 0; i < parts.stages.size(); ++i) {
    names.emplace_back(fmt::format("^stages.{}", i), prefix + parts.stages[i]);
  }
  for (int i = 0; i < 3; ++i) {
    names.emplace_back(fmt::format(".path.{}.conv", i), fmt::format(".conv{}", i + 1));
    names.emplace_back(fmt::format(".path.{}.norm", i), fmt::format(".bn{}", i + 1));
  }
  return names;
}

Trunk read_resnet(const Weights& weights, const std::string& prefix, const ResNetParts& parts,
                  const Config& description, int64_t last_stride) {
  const auto outputs = [&](const std::string& conv) { return weights.shape(prefix + conv + ".weight", 4)[0]; };
  const bool bottlenecks = weights.contains(prefix + parts.stages[0] + ".0.conv3.weight");
  ResNetConfig config{.stem = outputs(parts.stem),
                      .depths = {},
                      .widths = {},
                      .last_stride = last_stride,
                      .small_stem = parts.stages.size() == 3};
  for (const std::string& stage : parts.stages) {
    config.depths.push_back(weights.count(prefix + stage + ".", ".conv1.weight"));
    config.widths.push_back(outputs(stage + (bottlenecks ? ".0.conv3" : ".0.conv2")));
  }
  config.narrowing = bottlenecks ? std::max<int64_t>(1, config.widths[0] / outputs(parts.stages[0] + ".0.conv1")) : 0;
  return resnet(config, resnet_names(parts, prefix), description);
}

Trunk read_densenet(const Weights& weights, const std::string& prefix, const Config& description, bool last_relu) {
  // Files from before 2018 have a dot in these four names.
  WeightNames names{{{"^", prefix}}};
  if (weights.contains(prefix + "denseblock1.denselayer1.conv.1.weight")) {
    names.replacements.insert(
        names.replacements.end(),
        {{".norm1.", ".norm.1."}, {".conv1.", ".conv.1."}, {".norm2.", ".norm.2."}, {".conv2.", ".conv.2."}});
  }
  const auto outputs = [&](const std::string& conv) { return weights.shape(names.stored(conv + ".weight")[0], 4)[0]; };
  const auto has_layer = [&](size_t block, int64_t layer) {
    return weights.contains(names.stored(fmt::format("denseblock{}.denselayer{}.conv1.weight", block, layer))[0]);
  };
  DenseNetConfig config{outputs("conv0"),
                        outputs("denseblock1.denselayer1.conv2"),
                        outputs("denseblock1.denselayer1.conv1"),
                        {},
                        description.size("last_stride", 2, 2),
                        last_relu};
  while (has_layer(config.depths.size() + 1, 1)) {
    int64_t& depth = config.depths.emplace_back(1);
    while (has_layer(config.depths.size(), depth + 1)) ++depth;
  }
  return {with_last_stride(fmt::format("DenseNet with {} layers", fmt::join(config.depths, "+")), config.last_stride),
          config.width(), names.replacements,
          [config](const nn::Parameters& parameters) { return densenet_trunk(config, parameters); }};
}

Trunk read_vgg(const Weights& weights, const std::string& prefix) {
  const auto name = [&](int64_t place) { return fmt::format("{}{}.weight", prefix, place); };
  VggConfig config{.stages = {{}}, .norms = weights.contains(prefix + "1.running_mean")};
  int64_t convolutions = 0;
  // Each convolution is followed by its norm, a ReLU and, at the end of a stage, a pooling.
  for (int64_t place = 0; place == 0 || weights.contains(name(place)); ++convolutions) {
    config.stages.back().push_back({place, weights.shape(name(place), 4)[0]});
    place += config.norms ? 3 : 2;
    if (weights.contains(name(place)) || !weights.contains(name(place + 1))) continue;
    config.stages.emplace_back();
    ++place;
  }
  return {fmt::format("VGG with {} convolutions", convolutions),
          config.width(),
          {{"^", prefix}},
          [config](const nn::Parameters& parameters) { return vgg_trunk(config, parameters); }};
}

Blueprint convnet_blueprint(const Convnet& convnet, const Config& description, const Weights& weights) {
  const std::string kind = description.has("pooling")
                               ? description.choice("pooling", "", {"mean", "max", "mean+max", "gem", "stripes"})
                               : convnet.pooling;
  const Pooling pooling = read_pooling(kind, convnet, description, weights);
  const std::string scores = convnet.classifier + ".weight";
  const int64_t classes = kind == convnet.pooling && weights.contains(scores) ? weights.shape(scores, 2)[0] : 0;
  const auto build = [=, bias = weights.contains(convnet.classifier + ".bias")](const nn::Parameters& parameters) {
    Model model{
        .image = make_convnet(convnet.input.normalization, convnet.trunk.build(parameters), pooling.build(parameters)),
        .preprocessing = convnet.input.preprocessing,
        .pyramid = {.power = pooling.power}};
    if (classes > 0) {
      add_classifier(model, (parameters / stored_scope).affine(convnet.classifier, pooling.width, classes, bias),
                     parameters.execution());
    }
    return model;
  };
  return {.architecture = fmt::format("{}, {} to width {}", convnet.trunk.name, pooling.name, pooling.width),
          .names = {convnet.trunk.names},
          .build = build,
          .convolutional = true,
          .parts = kind == "stripes" ? stripes : 1};
}

}  // namespace misrank
