#pragma once

// Random variants of an image or a caption.

#include "misrank/attacks/attack.h"

namespace misrank {

/// DI: shrinks one image [1, 3, height, width] by up to a tenth, and pads it back at a random offset. Differentiable.
at::Tensor shrink_and_pad(const at::Tensor& image, Random& random);
/// The same for each image of a batch, with `probability`.
at::Tensor diverse_inputs(const at::Tensor& images, std::vector<Query>& queries, double probability);

/// Enlarges or shrinks one image [1, 3, height, width] by a factor of up to exp(`most`), and crops it or pads it with
/// grey at a random offset. Differentiable.
at::Tensor zoomed(const at::Tensor& image, double most, Random& random);

/// A view of one image [3, height, width] that keeps its meaning. Two operations are drawn from VLP-attack's geometric
/// and colour changes, and each is applied with probability one half.
at::Tensor benign_view(const at::Tensor& image, Random& random);

/// The caption with one word dropped, or two neighbours swapped.
std::string reworded(const Caption& caption, Random& random);

}  // namespace misrank
