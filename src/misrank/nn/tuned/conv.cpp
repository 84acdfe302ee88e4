// Tuned convolution blocks. A series of blocks is one autograd function, so that each ReLU's mask and each residual sum
// is applied inside the neighbouring product, in place, and needs no pass of its own.

#include <ATen/ATen.h>

#include <ranges>

#include "misrank/nn/autograd.h"
#include "misrank/nn/tuned/packed_conv.h"
#include "misrank/nn/tuned/units.h"

namespace misrank::nn::tuned {
namespace {

/// All that the backward pass needs of a map: its size, and where the gradient gets through to what made it.
struct Trace {
  Extent extent;
  at::Tensor passed = {};   // bits, from a ReLU
  at::Tensor winners = {};  // from a pooling, which then stands for the ReLU before it too
};

class PackedBlock {
 public:
  /// `square` is for the first convolution, as in `PackedConv`.
  PackedBlock(const ConvBlock& block, const Execution& execution, std::optional<int64_t> square)
      : kernels_(execution.kernels()), residual_(block.residual), window_(block.pooling) {
    TORCH_CHECK(!residual_ || block.path.size() > 1, "a residual block needs two convolutions");
    for (const ConvNorm& conv : block.path) {
      // int8 would round away the very changes that an attack makes to the pixels.
      const bool reads_pixels = square && path_.empty();
      path_.emplace_back(conv, reads_pixels ? execution.at_most(Precision::int8_backward) : execution,
                         reads_pixels ? *square : 1);
    }
    if (block.projection) projection_.emplace(*block.projection, execution);
  }

  size_t traces() const { return path_.size() + (window_ > 0 ? 1 : 0); }
  bool overwrites_input() const { return residual_ && !projection_; }

  /// `extent` is the input's size and becomes the output's. Each map that is made adds its trace.
  at::Tensor forward(const at::Tensor& input, Extent& extent, std::vector<Trace>& traces, bool gradients) const {
    at::Tensor shortcut = residual_ ? input : at::Tensor();
    if (projection_) shortcut = projection_->forward(input, projection_->output_extent(extent), {});
    at::Tensor x = input;
    for (const PackedConv& conv : path_) {
      const bool last = &conv == &path_.back();
      extent = conv.output_extent(extent);
      const at::Tensor passed =
          bits_for(x.size(0) * extent[0] * extent[1] * conv.outputs(), gradients && (!last || window_ == 0));
      traces.push_back({extent, passed});
      x = conv.forward(x, extent, {.activation = Activation::relu, .passed = data_or_null(passed)},
                       last ? shortcut : at::Tensor());
    }
    if (window_ == 0) return x;

    const kernels::Pooling pooling = pooling_of(x.size(0), extent);
    extent = {pooling.pooled_height, pooling.pooled_width};
    at::Tensor pooled = at::empty({pooling.items, extent[0], extent[1], pooling.channels}, x.options());
    traces.push_back({.extent = extent, .winners = gradients ? at::empty_like(pooled) : at::Tensor()});
    kernels_->max_pool(pooling, x.data_ptr(), pooled.data_ptr(), data_or_null(traces.back().winners));
    return pooled;
  }

  /// `gradient` has been through its map's `passed`, and so has the result. It may be overwritten. `maps` has the trace
  /// of the input, and then this block's own.
  at::Tensor backward(at::Tensor gradient, const Trace* maps) const {
    if (window_ > 0) {
      const kernels::Pooling pooling = pooling_of(gradient.size(0), maps[path_.size()].extent);
      const at::Tensor spread =
          at::empty({pooling.items, pooling.height, pooling.width, pooling.channels}, gradient.options());
      kernels_->max_pool_backward(pooling, gradient.data_ptr(), maps[traces()].winners.data_ptr(), spread.data_ptr());
      gradient = spread;
    }
    const auto gated = [&](size_t map) { return kernels::Epilogue{.gate = data_or_null(maps[map].passed)}; };
    at::Tensor x = gradient;
    for (size_t i = path_.size() - 1; i > 0; --i) x = path_[i].backward(x, maps[i].extent, gated(i));
    x = path_[0].backward(x, maps[0].extent, gated(0), overwrites_input() ? gradient : at::Tensor());
    return projection_ ? projection_->backward(gradient, maps[0].extent, gated(0), x) : x;
  }

 private:
  kernels::Pooling pooling_of(int64_t items, Extent extent) const {
    const auto pooled = [&](int64_t size) { return std::max<int64_t>(1, (size + window_ - 2) / 2); };
    return {window_, items, extent[0], extent[1], path_.back().outputs(), pooled(extent[0]), pooled(extent[1])};
  }

  const kernels::Kernels* kernels_;
  std::vector<PackedConv> path_;
  bool residual_;
  std::optional<PackedConv> projection_;
  int64_t window_;
};

/// Stacks each block x block square of pixels as channels, and pads those to the alignment.
at::Tensor stack_pixels(const at::Tensor& images, int64_t block, const Execution& execution) {
  const int64_t depth = divide_up(images.size(1) * block * block, kernels::alignment) * kernels::alignment;
  const kernels::Stacking stacking{images.size(0), images.size(1), images.size(2), images.size(3), block, depth};
  const at::Tensor stacked =
      at::empty({stacking.items, divide_up(stacking.height, block), divide_up(stacking.width, block), depth},
                execution.operand_type());
  const kernels::Kernels* kernels = execution.kernels();
  kernels->stack_pixels(stacking, images.detach().to(at::kFloat).contiguous().data_ptr<float>(), stacked.data_ptr());
  return with_gradient(images, to_images(stacked), [=, type = stacked.scalar_type()](const at::Tensor& incoming) {
    at::Tensor result = at::empty({stacking.items, stacking.channels, stacking.height, stacking.width});
    kernels->unstack_pixels(stacking, to_pixels(incoming, type).data_ptr(), result.data_ptr<float>());
    return result;
  });
}

}  // namespace

Layer conv_blocks(std::span<const ConvBlock> blocks, const Execution& execution) {
  const ConvNorm& first = blocks.front().path.front();
  const auto square = first.weight.size(1) % kernels::alignment != 0 ? std::optional(first.stride) : std::nullopt;
  const auto packed = std::make_shared<std::vector<PackedBlock>>();
  for (const ConvBlock& block : blocks) {
    packed->emplace_back(block, block.careful ? execution.careful() : execution,
                         packed->empty() ? square : std::nullopt);
  }

  return [=, type = execution.operand_type()](const at::Tensor& images) {
    Extent extent{images.size(2), images.size(3)};
    const at::Tensor input = square ? stack_pixels(images, *square, execution) : images;
    at::Tensor output = to_pixels(input, type);
    if (packed->front().overwrites_input() && output.is_alias_of(input)) output = output.clone();
    std::vector<Trace> traces{{{output.size(1), output.size(2)}}};
    for (const PackedBlock& block : *packed) output = block.forward(output, extent, traces, tracks_gradient(input));
    return with_gradient(input, to_images(output), [=](const at::Tensor& incoming) {
      at::Tensor gradient = to_pixels(incoming, type);
      if (traces.back().passed.defined()) gradient = at::threshold_backward(gradient, output, 0);
      size_t position = traces.size() - 1;
      for (const PackedBlock& block : std::views::reverse(*packed)) {
        position -= block.traces();
        gradient = block.backward(std::move(gradient), &traces[position]);
      }
      return to_images(gradient);
    });
  };
}

Layer convolution(const ConvNorm& weights, const Execution& execution) {
  return [conv = std::make_shared<const PackedConv>(weights, execution),
          type = execution.operand_type()](const at::Tensor& images) {
    const Extent extent{images.size(2), images.size(3)};
    const at::Tensor output = conv->forward(to_pixels(images, type), conv->output_extent(extent), {});
    return with_gradient(images, to_images(output), [=](const at::Tensor& incoming) {
      return to_images(conv->backward(to_pixels(incoming, type), extent, {}));
    });
  };
}

}  // namespace misrank::nn::tuned
