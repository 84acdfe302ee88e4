#pragma once

// Whether a fast precision still gives a model's gradients.

#include "misrank/attacks/attack.h"

namespace misrank {

/// A few inputs that are typical of the data. Either list may be empty.
struct Sample {
  std::vector<at::Tensor> images;  // each as in a batch
  std::vector<std::string> texts;
  bool text_gradients = true;  // whether the attack takes any
};

/// The same for any seed and any choice of queries. It has only what the plan gives a model to read.
Sample draw_sample(const Corpus& corpus, const Plan& plan);

/// For each input that the model can read, the gradient of the cosine to a fixed direction. Where texts give no
/// gradients, each has what a word search goes by: the change in its embedding when a word is taken out.
struct Gradients {
  std::vector<at::Tensor> images;
  std::vector<at::Tensor> texts;
};
/// Images get that many steps of one grey level of noise, as an attack leaves them.
Gradients sample_gradients(const Model& model, const Sample& sample, int noise_steps = 1);

/// The mean cosine between two lists of gradients: 1 if they are empty, and 0 for any that is not finite.
double agreement(const std::vector<at::Tensor>& found, const std::vector<at::Tensor>& reference);

// The least agreement with fp32 that a precision needs. docs/speed.md has the evidence.

constexpr double ample_agreement = 0.9;
constexpr double needed_for_texts = 0.8;
/// Many networks' gradients are so rough that no rounding agrees amply, and an attack loses nothing to rounding that
/// disturbs them less than its own steps do. `after_noise` is fp32's agreement with itself, one step of noise away.
double needed_for_images(const Plan& plan, double after_noise);

}  // namespace misrank
