#include "misrank/attacks/surrogate.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include "misrank/models/defence.h"
#include "misrank/nn/autograd.h"

namespace misrank {

Cost& Cost::operator+=(const Cost& other) {
  image_forward += other.image_forward;
  image_backward += other.image_backward;
  text_forward += other.text_forward;
  text_backward += other.text_backward;
  clean_forward += other.clean_forward;
  return *this;
}

int64_t Adaptation::draws() const { return random_model || (defence && defence->is_random()) ? random_draws : 1; }

Surrogate::Surrogate(Model model, const std::optional<Preprocessing>& canvas, std::shared_ptr<Cost> cost,
                     c10::Device device, Adaptation adaptation)
    : model_(std::move(model)),
      native_(!canvas),
      resizes_(canvas &&
               (model_.preprocessing.height != canvas->height || model_.preprocessing.width != canvas->width ||
                model_.preprocessing.max_side != canvas->max_side)),
      cost_(std::move(cost)),
      device_(device),
      adaptation_(std::move(adaptation)) {}

Surrogate Surrogate::with_exact_resize() const {
  Surrogate exact = *this;
  exact.resizes_exactly_ = true;
  return exact;
}

at::Tensor Surrogate::admit(const at::Tensor& images, Images kind, int64_t draw) const {
  (kind == Images::clean ? cost_->clean_forward : cost_->image_forward) += images.size(0);
  if (nn::tracks_gradient(images)) cost_->image_backward += images.size(0);
  const bool resized = native_ || (resizes_ && !model_.preprocessing.fits(images));
  const bool defended = adaptation_.defence && kind == Images::attacked;
  const at::Tensor input = defended ? adaptation_.defence->of_batch(images, draw) : images;
  if (!resized) return input.to(model_.device);
  const Preprocessing& preprocessing = model_.preprocessing;
  return (resizes_exactly_ ? preprocessing.of_rounded_batch(input) : preprocessing.of_batch(input)).to(model_.device);
}

at::Tensor Surrogate::averaged(const at::Tensor& images, Images kind, const nn::Layer& read) const {
  const int64_t draws = kind == Images::clean ? 1 : adaptation_.draws();
  at::Tensor sum = read(admit(images, kind));
  for (int64_t draw = 2; draw <= draws; ++draw) sum = sum + read(admit(images, kind, draw));
  return (draws == 1 ? sum : sum / draws).to(device_);
}

at::Tensor Surrogate::encode_image(const at::Tensor& images) const {
  return averaged(images, Images::attacked, [&](const at::Tensor& input) { return model_.encode_image(input); });
}

at::Tensor Surrogate::class_scores(const at::Tensor& images, Images kind) const {
  const at::AutoGradMode mode(nn::tracks_gradient(images));
  return averaged(images, kind, [&](const at::Tensor& input) { return model_.classify_by_head(input); });
}

std::vector<at::Tensor> Surrogate::features(const at::Tensor& images, Stage stage, Images kind,
                                            const std::vector<nn::Layer>& views) const {
  const at::AutoGradMode mode(nn::tracks_gradient(images));
  const auto of_views = [&](const at::Tensor& input) {
    std::vector<at::Tensor> all;
    all.reserve(views.size());
    for (const nn::Layer& view : views) all.push_back(model_.image_features(input, stage, view));
    return at::stack(all);
  };
  return averaged(images, kind, of_views).unbind();
}

at::Tensor Surrogate::encode_text(const std::vector<std::string>& texts) const {
  const at::NoGradGuard constant;
  cost_->text_forward += std::ssize(texts);
  return model_.encode_text(texts).to(device_);
}

at::Tensor Surrogate::encode_vectors(const at::Tensor& vectors, const nn::Sequences& sequences) const {
  cost_->text_forward += sequences.count();
  if (nn::tracks_gradient(vectors)) cost_->text_backward += sequences.count();
  return model_.encode_vectors(vectors, sequences).to(device_);
}

at::Tensor Surrogate::encode_clean(const at::Tensor& images) const {
  const at::NoGradGuard constant;
  return model_.encode_image(admit(images, Images::clean)).to(device_);
}

at::Tensor Surrogate::encode_clean(const std::vector<std::string>& texts) const {
  const at::NoGradGuard constant;
  cost_->clean_forward += std::ssize(texts);
  return model_.encode_text(texts).to(device_);
}

at::Tensor Surrogate::image_states(const at::Tensor& images, Images kind) const {
  if (!has_states()) return kind == Images::clean ? encode_clean(images) : encode_image(images);
  return averaged(images, kind,
                  [&](const at::Tensor& input) { return model_.fusion->image_states(input).select(1, 0); });
}

at::Tensor Surrogate::text_states(const std::vector<std::string>& texts) const {
  if (!has_states()) return encode_text(texts);
  cost_->text_forward += std::ssize(texts);
  return model_.fusion->text_summaries(model_.tokenize(texts));
}

std::vector<Surrogate::Fuse> Surrogate::look_at(const at::Tensor& images, Images kind) const {
  std::vector<Fuse> all;
  all.reserve(images.size(0));
  for (const at::Tensor& states : model_.fusion->image_states(admit(images, kind)).unbind()) {
    all.emplace_back([this, reader = model_.fusion->look_at(states)](const std::vector<std::string>& texts) {
      cost_->text_forward += std::ssize(texts);
      const Tokens tokens = model_.tokenize(texts);
      return reader(model_.fusion->text_states(tokens), tokens.sequences);
    });
  }
  return all;
}

}  // namespace misrank
