// A batch norm in training, with the sum and the ReLU that follow it: two passes over the maps in each direction.

#include <ATen/ATen.h>

#include "misrank/kernels/kernels.h"
#include "misrank/nn/autograd.h"
#include "misrank/nn/tuned/packed.h"
#include "misrank/nn/tuned/units.h"

namespace misrank::nn::tuned {
namespace {

at::Tensor channels_last(const at::Tensor& map, at::ScalarType type) {
  return map.defined() ? map.detach().to(type).contiguous(at::MemoryFormat::ChannelsLast) : map;
}

kernels::ChannelPair pair_of(const at::Tensor& first, const at::Tensor& second, const at::Tensor& gate = {}) {
  return {first.data_ptr(), data_or_null(second), data_or_null(gate), first.numel() / first.size(1), first.size(1)};
}

/// Doubles [2, channels]: the means of the first, and of its product with the second.
at::Tensor means_of(const kernels::ChannelPair& pair, const kernels::Kernels& kernels) {
  const at::Tensor sums = at::empty({(pair.rows - 1) / kernels::ChannelPair::block_rows + 1, 2, pair.channels});
  kernels.sum_channels(pair, sums.data_ptr<float>());
  return sums.sum(0).to(at::kDouble) / pair.rows;
}

at::Tensor mix(const kernels::ChannelPair& pair, at::TensorList factors, bool relu, const at::Tensor& like,
               const kernels::Kernels& kernels, void* gated = nullptr) {
  at::Tensor output = at::empty_like(like);
  kernels.mix_channels(pair, at::stack(factors).to(at::kFloat).data_ptr<float>(), relu, output.data_ptr(), gated);
  return output;
}

}  // namespace

at::Tensor learning_norm(const BatchNorm& norm, const at::Tensor& map, const at::Tensor& addend, bool relu,
                         const kernels::Kernels& kernels) {
  const at::ScalarType type = map.scalar_type();
  const at::Tensor input = channels_last(map, type);
  const int64_t rows = input.numel() / input.size(1);
  const at::Tensor moments = means_of(pair_of(input, input), kernels);
  const at::Tensor mean = moments[0];
  const at::Tensor variance = (moments[1] - mean.square()).clamp_min(0);
  norm.mean.lerp_(mean.to(at::kFloat), BatchNorm::momentum);
  norm.variance.lerp_((variance * rows / (rows - 1)).to(at::kFloat), BatchNorm::momentum);

  const at::Tensor inverse = (variance + BatchNorm::epsilon).rsqrt();
  const at::Tensor gain = norm.scale.detach() * inverse;
  const at::Tensor other = channels_last(addend, type);
  const at::Tensor output =
      mix(pair_of(input, other), {gain, at::ones_like(gain), norm.shift.detach() - mean * gain}, relu, input, kernels);

  std::vector<at::Tensor> inputs{map, norm.scale, norm.shift};
  if (addend.defined()) inputs.push_back(addend);
  return with_gradients(inputs, output, [=, &kernels, adds = addend.defined()](const at::Tensor& incoming) {
    const at::Tensor gradient = channels_last(incoming, type);
    const kernels::ChannelPair pair = pair_of(gradient, input, relu ? output : at::Tensor());
    const at::Tensor means = means_of(pair, kernels);
    const at::Tensor along = (means[1] - mean * means[0]) * inverse;  // the mean product with the normalised input
    const at::Tensor slope = -gain * along * inverse;
    const at::Tensor gated = adds ? at::empty_like(input) : at::Tensor();
    std::vector<at::Tensor> all{
        mix(pair, {gain, slope, -gain * means[0] - slope * mean}, false, input, kernels, data_or_null(gated)),
        (along * rows).to(at::kFloat), (means[0] * rows).to(at::kFloat)};
    if (adds) all.push_back(gated);
    return all;
  });
}

}  // namespace misrank::nn::tuned
