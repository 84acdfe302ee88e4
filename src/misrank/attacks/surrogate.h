#pragma once

#include "misrank/attacks/request.h"
#include "misrank/models/model.h"

namespace misrank {

/// Items sent through surrogates.
struct Cost {
  int64_t image_forward = 0;
  int64_t image_backward = 0;
  int64_t text_forward = 0;
  int64_t text_backward = 0;
  int64_t clean_forward = 0;  // images and texts that are not under attack, which no budget counts

  /// A forward-only pass counts half.
  double image_passes() const { return static_cast<double>(image_forward + image_backward) / 2; }
  Cost& operator+=(const Cost& other);
};

/// Each counter with its name in results.
constexpr std::array<std::pair<const char*, int64_t Cost::*>, 5> cost_counters{
    {{"image_forward", &Cost::image_forward},
     {"image_backward", &Cost::image_backward},
     {"text_forward", &Cost::text_forward},
     {"text_backward", &Cost::text_backward},
     {"clean_forward", &Cost::clean_forward}}};

/// A model as an attack sees it: everything sent through it is counted. Embeddings are unit rows, or
/// their mean over the draws of whatever is random.
class Surrogate {
 public:
  /// Whether images are under attack, or are references that no budget counts.
  enum class Images : uint8_t { attacked, clean };

  /// A model of another input size than the `canvas` reads images through its own preprocessing, as when it scores.
  /// With no canvas they are originals, which every model reads that way. Results come to `device`, wherever the
  /// model is. Images under attack go through any defence first.
  Surrogate(Model model, const std::optional<Preprocessing>& canvas, std::shared_ptr<Cost> cost,
            c10::Device device = c10::kCPU, Adaptation adaptation = {});

  /// The same model, for images of whole grey levels. It resizes them in 8 bits, as when they are scored.
  Surrogate with_exact_resize() const;

  at::Tensor encode_image(const at::Tensor& images) const;
  /// [items, heads, classes].
  at::Tensor class_scores(const at::Tensor& images, Images kind = Images::attacked) const;
  /// Raw features, of each view of the images at the model's input size. Together they count as one pass, as do the
  /// flips and scales of a model's own pipeline.
  std::vector<at::Tensor> features(const at::Tensor& images, Stage stage, Images kind,
                                   const std::vector<nn::Layer>& views = {nn::Layer()}) const;
  at::Tensor encode_text(const std::vector<std::string>& texts) const;
  at::Tensor encode_vectors(const at::Tensor& vectors, const nn::Sequences& sequences) const;
  at::Tensor encode_clean(const at::Tensor& images) const;
  at::Tensor encode_clean(const std::vector<std::string>& texts) const;

  /// What Co-Attack compares: first tokens' states for a model that fuses, and otherwise embeddings.
  at::Tensor image_states(const at::Tensor& images, Images kind) const;
  at::Tensor text_states(const std::vector<std::string>& texts) const;
  /// For each image, what gives its fused states with any texts.
  using Fuse = std::function<at::Tensor(const std::vector<std::string>&)>;
  std::vector<Fuse> look_at(const at::Tensor& images, Images kind) const;

  bool reads_text() const { return model_.reads_text(); }
  /// For its tokenizer and token vectors.
  const Model& model() const { return model_; }

 private:
  /// Counts the images, and gives them at the model's size and on its device.
  at::Tensor admit(const at::Tensor& images, Images kind, int64_t draw = 1) const;
  /// The mean of `read` over the draws.
  at::Tensor averaged(const at::Tensor& images, Images kind, const nn::Layer& read) const;
  bool has_states() const { return model_.fusion && (model_.fusion->has_one_width() || !reads_text()); }

  Model model_;
  bool native_;
  bool resizes_;
  bool resizes_exactly_ = false;
  std::shared_ptr<Cost> cost_;
  c10::Device device_;
  Adaptation adaptation_;
};

}  // namespace misrank
