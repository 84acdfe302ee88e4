#include "misrank/models/fused.h"

#include <ATen/ATen.h>

#include "misrank/models/projected.h"

namespace misrank {
namespace {

nn::Layer make_fusion_head(const FusedConfig& config, const nn::Parameters& parameters) {
  const int64_t width = config.text.layers().width;
  const nn::Execution exact = parameters.execution().at_most(nn::Precision::fp32);
  if (config.head == Fusion::Head::matching) return nn::linear(parameters.affine("matching", width, 2), exact);
  return [inner = nn::linear(parameters.affine("entailment.inner", width, width), exact),
          outer = nn::linear(parameters.affine("entailment.outer", width, 3), exact)](const at::Tensor& fused) {
    return outer(inner(fused).relu());
  };
}

class Fused final : public Fusion {
 public:
  Fused(const FusedConfig& config, const nn::Parameters& parameters)
      : vit(std::make_shared<Vit>(config.image, parameters / "image")),
        input(config.text, parameters / "text"),
        config_(config),
        head_(make_fusion_head(config, parameters)) {
    TransformerConfig layers = config.text.layers();
    layers.first_layer = config.first_fusion_layer;
    layers.layers -= config.first_fusion_layer;
    layers.memory_width = config.image.transformer.width;
    text_blocks_ = fusion_blocks_ = std::make_shared<Transformer>(layers, parameters / "text");
    if (config.first_fusion_layer == 0) return;
    layers = config.text.layers();
    layers.layers = config.first_fusion_layer;
    text_blocks_ = std::make_shared<Transformer>(layers, parameters / "text");
  }

  Head head() const override { return config_.head; }
  bool has_one_width() const override { return config_.image.transformer.width == config_.text.layers().width; }
  at::Tensor image_states(const at::Tensor& images) const override { return vit->states(images); }

  at::Tensor text_states(const Tokens& tokens) const override {
    const nn::Sequences& sequences = tokens.sequences;
    const at::Tensor ids =
        config_.fusion_token ? tokens.ids.index_fill(0, sequences.first_rows(), *config_.fusion_token) : tokens.ids;
    const at::Tensor states = input(input.embedding()(ids), sequences);
    return config_.first_fusion_layer == 0 ? states : (*text_blocks_)(states, sequences);
  }

  at::Tensor summarize(const at::Tensor& vectors, const nn::Sequences& sequences) const {
    return (*text_blocks_)(input(vectors, sequences), sequences, sequences.first_rows());
  }

  at::Tensor text_summaries(const Tokens& tokens) const override {
    return summarize(input.embedding()(tokens.ids), tokens.sequences);
  }

  Reader look_at(const at::Tensor& image_states) const override {
    return [blocks = fusion_blocks_, memory = fusion_blocks_->remember(image_states)](const at::Tensor& states,
                                                                                      const nn::Sequences& sequences) {
      return (*blocks)(states, sequences, sequences.first_rows(), memory);
    };
  }

  at::Tensor logits(const at::Tensor& fused) const override {
    return head_(fused).slice(1, config_.head == Head::matching ? 1 : 0);
  }
  at::Tensor probabilities(const at::Tensor& fused) const override { return head_(fused).softmax(1).select(1, -1); }

  const std::shared_ptr<const Vit> vit;
  const BertInput input;

 private:
  FusedConfig config_;
  std::shared_ptr<const Transformer> text_blocks_;
  std::shared_ptr<const Transformer> fusion_blocks_;
  nn::Layer head_;
};

class ProjectedText final : public TextTower {
 public:
  ProjectedText(std::shared_ptr<const Fused> fused, nn::Layer projection)
      : fused_(std::move(fused)), projection_(std::move(projection)) {}

  const nn::Embedding& embedding() const override { return fused_->input.embedding(); }

  at::Tensor features(const at::Tensor& vectors, const nn::Sequences& sequences) const override {
    return projection_(fused_->summarize(vectors, sequences));
  }

 private:
  std::shared_ptr<const Fused> fused_;
  nn::Layer projection_;
};

}  // namespace

Model make_fused(const FusedConfig& config, const nn::Parameters& parameters) {
  const auto fused = std::make_shared<const Fused>(config, parameters);
  if (config.head == Fusion::Head::entailment) return {.image = fused->vit, .fusion = fused};
  const auto projection = [&](const char* name, int64_t inputs) {
    return nn::linear(parameters.affine(name, inputs, config.outputs), parameters.execution());
  };
  return {.image = std::make_shared<ProjectedImage>(fused->vit,
                                                    projection("image_projection", config.image.transformer.width)),
          .text = std::make_shared<ProjectedText>(fused, projection("text_projection", config.text.layers().width)),
          .fusion = fused};
}

}  // namespace misrank
