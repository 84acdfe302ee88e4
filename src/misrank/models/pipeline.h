#pragma once

// What retrieval systems do around a network: a mirrored copy, several scales, and whitening.

#include "misrank/models/model.h"

namespace misrank {

struct Pipeline {
  bool flip = false;         // adds the raw features of the mirrored image
  int64_t parts = 1;         // features [items, channels, parts], each part of which counts equally
  nn::Layer whitening = {};  // of unit rows
};

/// Makes the model's image tower its descriptor, and scores with the pipeline around that, at the model's scales.
Model with_pipeline(Model model, const Pipeline& pipeline);

/// Bilinear with no antialiasing, to the size rounded down, as torch's `interpolate` with a `scale_factor`.
at::Tensor rescale(const at::Tensor& images, double scale);

/// The generalised mean of the unit rows of each scale's features, as unit rows.
at::Tensor fuse_scales(const std::vector<at::Tensor>& features, double power);

}  // namespace misrank
