// The layouts of pytorch-classification, whose networks the ODFA paper attacks.

#include "misrank/load/families/cifar.h"

#include <regex>

#include "misrank/load/convnets.h"
#include "misrank/models/wide_resnet.h"

namespace misrank {
namespace {

ResNetParts resnet_parts() { return {.stages = {"layer1", "layer2", "layer3"}}; }

Trunk wide_resnet(const WideResNetConfig& config) {
  return {fmt::format("WideResNet-{}", 6 * config.depth + 4),
          config.widths.back(),
          {},
          [config](const nn::Parameters& parameters) { return wide_resnet_trunk(config, parameters); }};
}

Trunk read_trunk(const Config& description, const Weights& weights) {
  if (!weights.contains("block1.layer.0.conv1.weight")) return read_resnet(weights, "", resnet_parts(), description);
  const auto outputs = [&](const std::string& conv) { return weights.shape(conv + ".weight", 4)[0]; };
  return wide_resnet(
      {outputs("conv1"),
       weights.count("block1.layer.", ".conv1.weight"),
       {outputs("block1.layer.0.conv1"), outputs("block2.layer.0.conv1"), outputs("block3.layer.0.conv1")}});
}

Blueprint read_cifar(ModelFiles& /*files*/, const Config& description, const Weights& weights) {
  const ImageInput input{{32, 32, 0, 32, 32, Preprocessing::Filter::bicubic},
                         {{0.4914F, 0.4822F, 0.4465F}, {0.2023F, 0.1994F, 0.2010F}}};
  Blueprint blueprint = convnet_blueprint(
      {read_trunk(description, weights), as_described(input, description), "mean", "fc"}, description, weights);
  blueprint.spare = {"fc.weight", "fc.bias"};
  return blueprint;
}

std::optional<Trunk> named_trunk(const std::string& name) {
  if (!name.starts_with("cifar-") || name.find_first_of("./") != std::string::npos || fs::exists(name)) {
    return std::nullopt;
  }
  std::smatch parts;
  if (std::regex_match(name, parts, std::regex(R"(cifar-resnet(\d{1,3}))")) && std::stol(parts[1]) % 6 == 2 &&
      std::stol(parts[1]) > 2) {
    const int64_t depth = std::stol(parts[1]) / 6;
    const ResNetConfig config{
        .stem = 16, .depths = {depth, depth, depth}, .widths = {16, 32, 64}, .narrowing = 0, .small_stem = true};
    return resnet(config, resnet_names(resnet_parts()), {});
  }
  if (std::regex_match(name, parts, std::regex(R"(cifar-wrn(\d\d)-([1-9]|1\d))")) && std::stol(parts[1]) % 6 == 4 &&
      std::stol(parts[1]) > 4) {
    const int64_t width = 16 * std::stol(parts[2]);
    return wide_resnet({.depth = std::stol(parts[1]) / 6, .widths = {width, 2 * width, 4 * width}});
  }
  throw InputError(
      "--model {}: expected cifar-resnet20 or another depth of 6n + 2, or cifar-wrn28-10 or another of 6n + 4.", name);
}

}  // namespace

Family cifar_family() {
  return {"CIFAR's ResNet and WideResNet", "cifar", "images and class scores", "", read_cifar, true};
}

std::optional<std::map<std::string, at::Tensor>> untrained_cifar(const std::string& name, int64_t classes,
                                                                 const nn::Parameters::Source& initial) {
  const std::optional<Trunk> trunk = named_trunk(name);
  if (!trunk) return std::nullopt;
  std::map<std::string, at::Tensor> weights;
  const auto keep = [&](const std::string& stored, at::IntArrayRef shape) {
    return weights[stored] = initial(stored, shape);
  };
  const nn::Parameters parameters(WeightNames{trunk->names}.over(keep), {.tuned = false});
  trunk->build(parameters);
  parameters.affine("fc", trunk->width, classes);
  return weights;
}

}  // namespace misrank
