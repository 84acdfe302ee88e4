#include "misrank/attacks/agreement.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <cmath>

#include "misrank/nn/autograd.h"

namespace misrank {
namespace {

at::Tensor gradient_through(const nn::Layer& tower, const at::Tensor& values) {
  const at::AutoGradMode mode(true);
  const at::Tensor input = values.detach().requires_grad_();
  const at::Tensor rows = unit_rows(tower(input));
  return nn::gradients(rows * Random(0).normal(rows.sizes(), 1).to(rows.device()), {input})[0].cpu();
}

/// As the model reads it, and with noise.
at::Tensor as_attacked(const at::Tensor& image, const Preprocessing& input, int noise_steps) {
  at::Tensor batch = image.unsqueeze(0);
  if (input.height == 0) {
    constexpr int64_t enough = 256;  // of a large image, from its centre
    for (const int64_t axis : {2, 3}) {
      const int64_t length = std::min(batch.size(axis), enough);
      batch = batch.narrow(axis, (batch.size(axis) - length) / 2, length);
    }
  } else if (!input.fits(batch)) {
    batch = input.of_batch(batch);
  }
  for (int step = 0; step < noise_steps; ++step) batch = (batch + Random(step).signs(batch.sizes()) / 255).clamp(0, 1);
  return batch;
}

at::Tensor changes_without_a_word(const Model& model, std::vector<std::string> texts) {
  const int64_t count = std::ssize(texts);
  for (int64_t i = 0; i < count; ++i) {
    std::string text = texts[i];
    const size_t begin = text.rfind(' ', text.size() / 2) + 1;  // 0 if there is no space
    texts.push_back(text.erase(begin, text.find(' ', begin) - begin));
  }
  const Tokens tokens = model.tokenize(texts);
  const at::Tensor rows = unit_rows(model.text->features(model.text->embedding()(tokens.ids), tokens.sequences)).cpu();
  return rows.slice(0, 0, count) - rows.slice(0, count);
}

double cosine(const at::Tensor& found, const at::Tensor& reference) {
  const at::Tensor a = found.flatten().to(at::kDouble);
  const at::Tensor b = reference.flatten().to(at::kDouble);
  if (a.equal(b)) return 1;  // which may both be zero
  const auto value = (a.dot(b) / (a.norm() * b.norm())).item<double>();
  return std::isfinite(value) ? value : 0;
}

}  // namespace

Sample draw_sample(const Corpus& corpus, const Plan& plan) {
  constexpr int64_t items = 3;
  Sample sample;
  sample.text_gradients = plan.info->uses_soft_captions && plan.budget.words.any();
  for (const int64_t item : Random(0).choose(std::min(items, corpus.size), corpus.size)) {
    if (plan.budget.levels > 0) sample.images.push_back(corpus.image(item));
    if (const std::vector<Caption> captions = corpus.captions(item); !captions.empty()) {
      sample.texts.push_back(captions.front().text);
    }
  }
  return sample;
}

Gradients sample_gradients(const Model& model, const Sample& sample, int noise_steps) {
  Gradients all;
  if (model.image) {
    const auto tower = [&](const at::Tensor& images) { return model.tower(Stage::descriptor).features(images); };
    for (const at::Tensor& image : sample.images) {
      all.images.push_back(
          gradient_through(tower, as_attacked(image, model.preprocessing, noise_steps).to(model.device)));
    }
  }
  if (sample.texts.empty() || (!model.text && !model.language)) return all;
  if (model.text && !sample.text_gradients) {
    all.texts = changes_without_a_word(model, sample.texts).unbind();
  } else {
    const Tokens tokens = model.tokenize(sample.texts);
    const auto tower = [&](const at::Tensor& vectors) {
      return model.text ? model.text->features(vectors, tokens.sequences)
                        : model.language->states(vectors, tokens.sequences);
    };
    const nn::Embedding& embedding = model.text ? model.text->embedding() : model.language->embedding();
    const std::vector<int64_t>& starts = tokens.sequences.starts();
    all.texts = gradient_through(tower, embedding(tokens.ids))
                    .tensor_split(at::IntArrayRef(starts).slice(1, starts.size() - 2));
  }
  return all;
}

double agreement(const std::vector<at::Tensor>& found, const std::vector<at::Tensor>& reference) {
  double sum = 0;
  for (size_t i = 0; i < found.size(); ++i) sum += cosine(found[i], reference[i]);
  return found.empty() ? 1 : sum / static_cast<double>(found.size());
}

double needed_for_images(const Plan& plan, double after_noise) {
  // A small budget leaves less room to make up for a wrong step.
  return std::clamp(after_noise, plan.budget.levels >= 4 ? 0.5 : 0.6, ample_agreement);
}

}  // namespace misrank
