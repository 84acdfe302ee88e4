#pragma once

// What the families of convolutional networks share.

#include "misrank/load/family.h"
#include "misrank/load/image_input.h"
#include "misrank/models/resnet.h"

namespace misrank {

struct Trunk {
  std::string name;  // in words
  int64_t width = 0;
  WeightNames::Replacements names;
  std::function<nn::Layer(const nn::Parameters&)> build;
};

/// With the description's last_stride.
Trunk resnet(ResNetConfig config, WeightNames::Replacements names, const Config& description);

/// What torchvision and timm call a ResNet's stem, its norm and its stages.
struct ResNetParts {
  std::string stem = "conv1";
  std::string norm = "bn1";
  std::vector<std::string> stages{"layer1", "layer2", "layer3", "layer4"};
};
WeightNames::Replacements resnet_names(const ResNetParts& parts, const std::string& prefix = "");

// In torchvision's layouts under a prefix, with their sizes from the tensors.
Trunk read_resnet(const Weights& weights, const std::string& prefix, const ResNetParts& parts,
                  const Config& description, int64_t last_stride = 2);
Trunk read_densenet(const Weights& weights, const std::string& prefix, const Config& description, bool last_relu);
Trunk read_vgg(const Weights& weights, const std::string& prefix);

struct Convnet {
  Trunk trunk;
  ImageInput input;
  std::string pooling = "mean";  // unless the description has another; "hidden" is VGG's hidden layers
  std::string classifier = {};   // the linear layer that may follow that pooling, in the checkpoint
  std::string gem_power = {};    // the tensor that may hold GeM's
};

Blueprint convnet_blueprint(const Convnet& convnet, const Config& description, const Weights& weights);

}  // namespace misrank
