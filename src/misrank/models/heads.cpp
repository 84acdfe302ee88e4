#include "misrank/models/heads.h"

#include <ATen/ATen.h>

#include "misrank/models/projected.h"

namespace misrank {
namespace {

struct Head {
  nn::Layer bottleneck;
  nn::Layer classifier;
};

Head make_head(const HeadConfig& config, const nn::Parameters& parameters) {
  // The batch norm would magnify a product's rounding, and the product is tiny.
  nn::Execution exact = parameters.execution().at_most(nn::Precision::fp32);
  if (exact.statistics == nn::Statistics::batch_in_heads) exact.statistics = nn::Statistics::batch;
  std::vector<nn::Layer> layers;
  const int64_t width = config.bottleneck > 0 ? config.bottleneck : config.inputs;
  if (config.bottleneck > 0) {
    layers.push_back(nn::linear(parameters.affine("add_block.0", config.inputs, width), exact));
  }
  layers.push_back(nn::batch_norm(parameters.batch_norm("add_block." + std::to_string(layers.size()), width), exact));
  const nn::Layer scores = nn::linear(parameters.affine("classifier.0", width, config.classes), exact);
  return {nn::series(layers),
          [scores, leaky = config.leaky](const at::Tensor& x) { return scores(leaky ? at::leaky_relu(x, 0.1) : x); }};
}

}  // namespace

void add_classifier(Model& model, nn::Layer classifier, int64_t classes) {
  model.classes = classes;
  model.classified = model.image;
  model.classifier = std::move(classifier);
  model.class_scores = nn::series(
      {[tower = model.image](const at::Tensor& images) { return tower->features(images); }, model.classifier});
}

void add_classifier(Model& model, const nn::Affine& weights, const nn::Execution& execution) {
  add_classifier(model, nn::linear(weights, execution.careful()), weights.weight.size(0));
}

Model with_head(Model model, const HeadConfig& config, const nn::Parameters& parameters) {
  Model headed{.image = model.image, .preprocessing = model.preprocessing, .pyramid = std::move(model.pyramid)};
  std::vector<nn::Layer> whole;
  for (int64_t part = 0; part < config.parts; ++part) {
    const Head head = make_head(config, parameters / ("classifier" + (config.parts > 1 ? std::to_string(part) : "")));
    if (config.embeds) {
      headed.pooled = model.image;
      headed.image = std::make_shared<ProjectedImage>(model.image, head.bottleneck);
      headed.pyramid.power = 1;
    }
    whole.push_back(config.embeds ? head.classifier : nn::series({head.bottleneck, head.classifier}));
  }
  const auto classifier = [whole](const at::Tensor& features) {
    std::vector<at::Tensor> parts = features.unflatten(1, {-1, std::ssize(whole)}).unbind(2);
    for (size_t i = 0; i < parts.size(); ++i) parts[i] = whole[i](parts[i]);
    return at::stack(parts, 1);
  };
  add_classifier(headed, classifier, config.classes);
  return headed;
}

}  // namespace misrank
