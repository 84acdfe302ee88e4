#include "misrank/load/opened.h"

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "misrank/text/unicode.h"

namespace misrank {
namespace {

/// The family, and the configuration that it reads.
std::pair<const Family*, Config> find_family(ModelFiles& files) {
  Config config = files.description();
  std::string key = "family";
  std::string type = to_lower(config.text(key));
  if (!files.checkpoint()) {
    const std::string described = type;
    config = files.optional_config("config.json");
    key = "model_type";
    type = config.has("architecture") && config.has("pretrained_cfg") ? "timm" : config.text(key);
    // timm publishes CLIP with its own configuration, for the image tower alone, beside OpenCLIP's.
    const bool other = !files.uses("config.json") || config.text("architecture").contains("_clip");
    if (other && files.find("open_clip_config.json")) {
      config = files.config("open_clip_config.json");
      type = "open_clip";
    } else {
      files.require("config.json");
    }
    if (!described.empty() && !type.ends_with(described)) {
      throw files.description().invalid("family", fmt::format("none, because the weights' own files say {}", type));
    }
  }
  std::vector<std::string> types;
  for (const Family& family : model_families()) {
    if (family.bare != files.checkpoint().has_value()) continue;
    if (family.model_type == type) return {&family, config};
    types.push_back(family.model_type);
  }
  throw config.invalid(key, fmt::format("one of {}", fmt::join(types, ", ")));
}

}  // namespace

OpenedModel::OpenedModel(const std::string& name) : files_(name) {
  const auto [family, config] = find_family(files_);
  weights_ = std::make_unique<const Weights>(files_);
  blueprint_ = family->read(files_, config, *weights_);

  const auto check = [&](const std::string& stored, at::IntArrayRef shape) {
    weights_->check(stored, shape);
    used_.insert(stored);
    return at::Tensor();
  };
  const Model network = network_on(check, {.tuned = false}, {});
  stages_ = read_stages(network, blueprint_, files_, *weights_);
  outline_ = stages_.apply(network, check, {.tuned = false});
  outline_.name = name;
  refuse_unused();
}

void OpenedModel::refuse_unused() const {
  if (const std::vector<std::string> unread = files_.description().unread(); !unread.empty()) {
    throw InputError("{}: {} would do nothing for this model. Its keys are {}.", files_.name(), unread.front(),
                     fmt::join(files_.description().asked(), ", "));
  }
  if (!blueprint_.spare) return;
  for (const std::string& name : weights_->names()) {
    const bool spare =
        std::ranges::any_of(*blueprint_.spare, [&](const std::string& start) { return name.starts_with(start); });
    if (!spare && !used_.contains(name) && !name.ends_with("num_batches_tracked")) weights_->refuse(name);
  }
}

std::map<std::string, at::Tensor> OpenedModel::read_weights() const {
  std::map<std::string, at::Tensor> all;
  for (const std::string& name : weights_->names()) {
    if (!name.starts_with("meta.")) all[name] = weights_->read(name);
  }
  return all;
}

Model OpenedModel::network_on(const nn::Parameters::Source& stored, nn::Execution execution, Towers towers) const {
  const nn::Parameters::Source source = blueprint_.names.over(stored);
  Model model = blueprint_.build({source, execution});
  if (blueprint_.image_tower && towers.images) {
    model.image = blueprint_.image_tower(nn::Parameters(source, execution) / "image");
  }
  execution.gradients &= towers.text_gradients;
  if (blueprint_.text_tower && towers.texts) {
    model.text = blueprint_.text_tower(nn::Parameters(source, execution) / "text");
  }
  return model;
}

Model OpenedModel::build_on(const nn::Parameters::Source& stored, const nn::Execution& execution, Towers towers) const {
  Model model = network_on(stored, execution, towers);
  if (model.image) model = stages_.apply(model, stored, execution);
  model.name = files_.name();
  model.device = execution.device;
  return model;
}

Model OpenedModel::build(const nn::Execution& execution, Towers towers) const {
  return build_on([&](const std::string& name, at::IntArrayRef shape) { return weights_->read(name).reshape(shape); },
                  execution, towers);
}

Model OpenedModel::build(const std::map<std::string, at::Tensor>& weights, const nn::Execution& execution) const {
  const auto stored = [&](const std::string& name, at::IntArrayRef shape) {
    const at::Tensor& weight = weights.at(name);
    return weight.sizes() == shape ? weight : weight.reshape(shape);
  };
  return build_on(stored, execution, {});
}

}  // namespace misrank
