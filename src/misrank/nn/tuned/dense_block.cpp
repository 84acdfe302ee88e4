// A DenseNet's tuned block. Its layers read and write one wide map, so nothing is ever joined.

#include <ATen/ATen.h>

#include "misrank/nn/autograd.h"
#include "misrank/nn/tuned/packed_conv.h"
#include "misrank/nn/tuned/units.h"

namespace misrank::nn::tuned {
namespace {

/// A batch norm and a ReLU on the first channels of a map, in the kernels' layout.
class Rectifier {
 public:
  Rectifier(const BatchNorm& norm, const Execution& execution)
      : kernels_(execution.kernels()), scales_(norm.gain()), shifts_(norm.shift - norm.mean * scales_) {}

  int64_t channels() const { return scales_.size(0); }

  /// `passed` gets what the backward pass needs, if gradients are wanted.
  at::Tensor forward(const at::Tensor& map, at::Tensor& passed, bool gradients) const {
    TORCH_CHECK(map.size(3) >= channels(), "a map does not fit its norm");
    at::Tensor output = at::empty({map.size(0), map.size(1), map.size(2), channels()}, map.options());
    passed = bits_for(output.numel(), gradients);
    kernels_->rectify(describe(map, passed), map.data_ptr(), output.data_ptr());
    return output;
  }

  void add_backward(const at::Tensor& gradient, const at::Tensor& passed, const at::Tensor& map_gradient) const {
    kernels_->rectify_backward(describe(map_gradient, passed), gradient.data_ptr(), map_gradient.data_ptr());
  }

 private:
  kernels::Rectifier describe(const at::Tensor& map, const at::Tensor& passed) const {
    return {.rows = map.numel() / map.size(3),
            .stride = map.size(3),
            .channels = channels(),
            .scales = scales_.data_ptr<float>(),
            .shifts = shifts_.data_ptr<float>(),
            .passed = data_or_null(passed)};
  }

  const kernels::Kernels* kernels_;
  at::Tensor scales_;
  at::Tensor shifts_;
};

struct PackedLayer {
  /// Where its two ReLUs let values through.
  using Trace = std::array<at::Tensor, 2>;

  at::Tensor own_channels(const at::Tensor& map) const {
    return map.narrow(3, rectifier.channels(), growing.outputs());
  }

  Trace forward(const at::Tensor& map, bool gradients) const {
    const Extent extent{map.size(1), map.size(2)};
    Trace passed{at::Tensor(), bits_for(map.size(0) * extent[0] * extent[1] * narrowing.outputs(), gradients)};
    const at::Tensor narrow = narrowing.forward(rectifier.forward(map, passed[0], gradients), extent,
                                                {.activation = Activation::relu, .passed = data_or_null(passed[1])});
    own_channels(map).copy_(growing.forward(narrow, extent, {}));
    return passed;
  }

  void backward(const at::Tensor& gradient, const Trace& passed) const {
    const Extent extent{gradient.size(1), gradient.size(2)};
    const at::Tensor narrow =
        growing.backward(own_channels(gradient).contiguous(), extent, {.gate = passed[1].data_ptr()});
    rectifier.add_backward(narrowing.backward(narrow, extent, {}), passed[0], gradient);
  }

  Rectifier rectifier;
  PackedConv narrowing;
  PackedConv growing;
};

}  // namespace

Layer dense_block(const std::vector<DenseLayer>& layers, const Execution& execution) {
  const auto packed = std::make_shared<std::vector<PackedLayer>>();
  for (const DenseLayer& layer : layers) {
    packed->push_back({{layer.norm, execution}, {layer.narrowing, execution}, {layer.growing, execution}});
  }
  const int64_t inputs = packed->front().rectifier.channels();
  const int64_t outputs = packed->back().rectifier.channels() + packed->back().growing.outputs();

  return [=, type = execution.operand_type()](const at::Tensor& images) {
    const at::Tensor map = at::empty({images.size(0), images.size(2), images.size(3), outputs}, type);
    to_images(map.narrow(3, 0, inputs)).copy_(images.detach());
    std::vector<PackedLayer::Trace> traces;
    for (const PackedLayer& layer : *packed) traces.push_back(layer.forward(map, tracks_gradient(images)));
    return with_gradient(images, to_images(map), [=](const at::Tensor& incoming) {
      at::Tensor gradient = to_pixels(incoming, type);
      if (gradient.is_alias_of(incoming)) gradient = gradient.clone();
      for (size_t i = packed->size(); i-- > 0;) (*packed)[i].backward(gradient, traces[i]);
      return to_images(gradient.narrow(3, 0, inputs));
    });
  };
}

Layer rectified_norm(const BatchNorm& norm, const Execution& execution) {
  return [rectifier = Rectifier(norm, execution), type = execution.operand_type()](const at::Tensor& images) {
    at::Tensor passed;
    const at::Tensor output = rectifier.forward(to_pixels(images, type), passed, tracks_gradient(images));
    return with_gradient(images, to_images(output), [=](const at::Tensor& incoming) {
      const at::Tensor gradient = to_pixels(incoming, type);
      const at::Tensor result = at::zeros(gradient.sizes(), type);
      rectifier.add_backward(gradient, passed, result);
      return to_images(result);
    });
  };
}

}  // namespace misrank::nn::tuned
