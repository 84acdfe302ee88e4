#include "misrank/metrics/flatness.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

namespace misrank {

at::Tensor flatness(const nn::Layer& encode, const at::Tensor& image, const at::Tensor& partner, Random random) {
  const at::NoGradGuard no_gradients;
  const at::Tensor distances = at::tensor(at::ArrayRef(flatness_distances)).to(at::kFloat).view({-1, 1, 1, 1});
  at::Tensor sum = at::zeros({distances.size(0)});
  for (int64_t i = 0; i < flatness_directions; ++i) {
    const at::Tensor direction = random.normal(image.sizes(), 1);
    sum += encode((image + distances * direction / direction.norm()).clamp_(0, 1)).mv(partner);
  }
  return sum / flatness_directions - encode(image.unsqueeze(0)).mv(partner);
}

}  // namespace misrank
