// The re-identification baseline's networks, which the ODFA paper also trains on birds and food. Their heads are read
// as any model's are, in load/stages.cpp.

#include "misrank/load/convnets.h"

namespace misrank {
namespace {

ImageInput squashed(int64_t height, int64_t width, const Config& description) {
  return as_described({{height, width, 0, height, width, Preprocessing::Filter::bicubic}, imagenet_normalization},
                      description);
}

Blueprint finish(const Convnet& convnet, const Config& description, const Weights& weights) {
  Blueprint blueprint = convnet_blueprint(convnet, description, weights);
  blueprint.flips = true;
  blueprint.spare = {"model.fc.", "model.classifier."};  // ImageNet's
  return blueprint;
}

Blueprint read_ft_net(ModelFiles& /*files*/, const Config& description, const Weights& weights) {
  // The tensors show neither, and a wrong guess would only lower the scores.
  if (!description.has("size")) throw description.invalid("size", "the one that it was trained at, such as [256, 128]");
  if (!description.has("last_stride")) {
    throw description.invalid("last_stride", "the --stride that it was trained with: 2, or 1");
  }
  if (!weights.contains("model.fc.1.running_mean")) weights.shape("classifier.classifier.0.weight", 2);
  const Trunk trunk = weights.contains("model.features.conv0.weight")
                          ? read_densenet(weights, "model.features.", description, false)
                          : read_resnet(weights, "model.", {}, description);
  return finish({trunk, squashed(256, 128, description)}, description, weights);
}

Blueprint read_pcb(ModelFiles& /*files*/, const Config& description, const Weights& weights) {
  return finish({read_resnet(weights, "model.", {}, description, 1), squashed(384, 192, description), "stripes"},
                description, weights);
}

}  // namespace

Family ft_net_family() {
  return {"The re-identification baseline's ft_net, on ResNet or DenseNet",
          "ft_net",
          "images and class scores",
          "",
          read_ft_net,
          true};
}

Family pcb_family() {
  return {"The re-identification baseline's PCB", "pcb", "images and class scores", "", read_pcb, true};
}

}  // namespace misrank
