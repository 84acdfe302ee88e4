#include <ATen/ATen.h>

#include "misrank/load/convnets.h"
#include "misrank/models/projected.h"

namespace misrank {
namespace {

/// The description's keys that the checkpoint's `meta` gives.
Json implied_by(const Config& meta) {
  Json keys = Json::object();
  if (meta.has("pooling")) {
    const std::string pooling = meta.choice("pooling", "", {"gem", "mac", "spoc"});
    keys["pooling"] = pooling == "mac" ? "max" : pooling == "spoc" ? "mean" : pooling;
  }
  for (const char* key : {"mean", "std"}) {
    if (meta.has(key)) keys[key] = meta.json().at(key);
  }
  return keys;
}

Blueprint read_cirtorch(ModelFiles& /*files*/, const Config& description, const Weights& weights) {
  const Config meta = weights.meta();
  const Json implied = implied_by(meta);
  const ResNetParts parts{"0", "1", {"4", "5", "6", "7"}};
  const ImageInput own = as_described({Preprocessing::free_size(), imagenet_normalization}, meta);
  const Convnet convnet{.trunk = weights.contains("features.4.0.conv1.weight")
                                     ? read_resnet(weights, "features.", parts, description)
                                     : read_vgg(weights, "features."),
                        .input = as_described(own, description),
                        .pooling = implied.value("pooling", "gem"),
                        .gem_power = "pool.p"};
  Blueprint blueprint = convnet_blueprint(convnet, description, weights);
  blueprint.implied = implied;
  blueprint.spare = {"meta.", "pool.p"};

  const std::vector<int64_t> layer =
      weights.contains("whiten.weight") ? weights.shape("whiten.weight", 2) : std::vector<int64_t>();
  if (!layer.empty()) blueprint.architecture += ", a whitening layer";
  blueprint.build = [layer, network = blueprint.build, width = convnet.trunk.width](const nn::Parameters& parameters) {
    Model model = network(parameters);
    std::vector<nn::Layer> layers{unit_rows};
    if (!layer.empty()) {
      const nn::Execution exact = parameters.execution().at_most(nn::Precision::fp32);
      layers.insert(layers.end(),
                    {nn::linear((parameters / stored_scope).affine("whiten", width, layer[0]), exact), unit_rows});
      model.pooled = model.image;
      model.pyramid.power = 1;
    }
    model.image = std::make_shared<ProjectedImage>(model.image, nn::series(layers));
    return model;
  };
  return blueprint;
}

}  // namespace

Family cirtorch_family() {
  return {"cirtorch's ResNet and VGG, with GeM, MAC or SPoC", "cirtorch", "images", "", read_cirtorch, true};
}

}  // namespace misrank
