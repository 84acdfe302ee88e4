#include "misrank/load/convnets.h"

namespace misrank {
namespace {

Blueprint read_torchvision(ModelFiles& /*files*/, const Config& description, const Weights& weights) {
  const Preprocessing sizes{.height = 224, .width = 224, .short_side = 256, .round_crop = true};
  Convnet convnet{.trunk = {}, .input = as_described({sizes, imagenet_normalization}, description), .classifier = "fc"};
  if (weights.contains("features.conv0.weight")) {
    convnet.trunk = read_densenet(weights, "features.", description, true);
    convnet.classifier = "classifier";
  } else if (weights.contains("features.0.weight")) {
    convnet.trunk = read_vgg(weights, "features.");
    if (weights.contains("classifier.0.weight")) convnet.pooling = "hidden";
    convnet.classifier = "classifier.6";
  } else {
    convnet.trunk = read_resnet(weights, "", {}, description);
  }
  Blueprint blueprint = convnet_blueprint(convnet, description, weights);
  blueprint.spare = {"fc.weight", "fc.bias", "classifier.weight", "classifier.bias"};
  if (convnet.pooling == "hidden") blueprint.spare->emplace_back("classifier.");
  return blueprint;
}

}  // namespace

Family torchvision_family() {
  return {"ResNet, DenseNet and VGG, as torchvision saves them",
          "torchvision",
          "images and class scores",
          "",
          read_torchvision,
          true};
}

}  // namespace misrank
