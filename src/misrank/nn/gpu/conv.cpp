// Convolution blocks. Maps are dense bf16 [items, height, width, channels].

#include <ATen/ATen.h>

#include "misrank/cuda/maps.h"
#include "misrank/kernels/kernels.h"
#include "misrank/nn/autograd.h"
#include "misrank/nn/gpu/units.h"
#include "misrank/nn/repeatable.h"

namespace misrank::nn::gpu {
namespace {

Extent extent_of(const at::Tensor& map) { return {map.size(1), map.size(2)}; }

/// A convolution with no bias. One of a single position is a matrix product, which can add to what is there.
class Product {
 public:
  Product(const at::Tensor& weight, int64_t stride, int64_t padding)
      : conv_{weight.to(at::kBFloat16).contiguous(at::MemoryFormat::ChannelsLast), stride, padding},
        matrix_(weight.size(2) == 1 && stride == 1 ? conv_.weight.flatten(1) : at::Tensor()) {}
  explicit Product(const ConvNorm& folded) : Product(folded.weight, folded.stride, folded.padding()) {}

  at::Tensor forward(const at::Tensor& map) const {
    return matrix_.defined() ? at::linear(map, matrix_) : to_pixels(conv_(to_images(map)), at::kBFloat16);
  }

  /// If `onto` is defined it is added, and may be overwritten.
  at::Tensor backward(const at::Tensor& gradient, Extent extent, const at::Tensor& onto = {}) const {
    if (matrix_.defined() && onto.defined()) {
      onto.flatten(0, 2).addmm_(gradient.flatten(0, 2), matrix_);
      return onto;
    }
    const at::Tensor own = matrix_.defined() ? gradient.matmul(matrix_)
                                             : to_pixels(conv_.backward(to_images(gradient), extent), at::kBFloat16);
    return onto.defined() ? own.add_(onto) : own;
  }

 private:
  Convolution conv_;
  at::Tensor matrix_;
};

class Block {
 public:
  /// With `stacked`, the input comes from `stack_pixels`.
  Block(const ConvBlock& block, bool stacked)
      : kernels_(block.path.front().weight.device()), residual_(block.residual), window_(block.pooling) {
    TORCH_CHECK(!residual_ || window_ == 0, "a residual block cannot pool");
    for (const ConvNorm& conv : block.path) {
      const ConvNorm folded = conv.folded();
      path_.push_back(stacked && path_.empty() ? Product(stacked_weight(folded, folded.stride), 1, 0)
                                               : Product(folded));
      biases_.push_back(folded.bias.contiguous());
    }
    if (!block.projection) return;
    const ConvNorm folded = block.projection->folded();
    projection_.emplace(folded);
    biases_.back() = biases_.back() + folded.bias;
  }

  /// What the backward pass needs.
  struct Trace {
    std::vector<at::Tensor> maps;  // the input, and each ReLU's output
    at::Tensor winners = {};
    Extent unpooled = {};
  };

  Trace forward(const at::Tensor& input) const {
    Trace trace{{input}};
    const at::Tensor shortcut = projection_ ? projection_->forward(input) : residual_ ? input : at::Tensor();
    for (size_t i = 0; i < path_.size(); ++i) {
      const bool last = i + 1 == path_.size();
      at::Tensor map = path_[i].forward(trace.maps.back());
      if (last && window_ > 0) {  // before the bias and the ReLU, which then have a quarter as much to do
        trace.unpooled = extent_of(map);
        cuda::MapKernels::Pooled pooled = kernels_.max_pool(map, window_);
        map = std::move(pooled.map);
        trace.winners = std::move(pooled.winners);
      }
      kernels_.finish(map, biases_[i], last ? shortcut : at::Tensor());
      trace.maps.push_back(map);
    }
    return trace;
  }

  at::Tensor backward(const at::Tensor& incoming, const Trace& trace) const {
    const at::Tensor gradient = at::threshold_backward(incoming, trace.maps.back(), 0);
    at::Tensor x =
        window_ > 0 ? kernels_.max_pool_backward(gradient, trace.winners, window_, trace.unpooled) : gradient;
    for (size_t i = path_.size() - 1; i > 0; --i) {
      x = path_[i].backward(x, extent_of(trace.maps[i]));
      at::threshold_backward_out(x, x, trace.maps[i], 0);
    }
    const Extent extent = extent_of(trace.maps[0]);
    const at::Tensor shortcut = projection_ ? projection_->backward(gradient, extent) : gradient;
    return path_[0].backward(x, extent, residual_ ? shortcut : at::Tensor());
  }

 private:
  cuda::MapKernels kernels_;
  std::vector<Product> path_;
  std::vector<at::Tensor> biases_;
  std::optional<Product> projection_;
  bool residual_;
  int64_t window_;
};

/// Images as `stacked_weight` expects them, with all the padding that the convolution needs.
Layer stack_pixels(const ConvNorm& conv) {
  return [block = conv.stride, before = divide_up(conv.padding(), conv.stride) * conv.stride,
          taps = stacked_weight(conv, conv.stride).size(2)](const at::Tensor& images) {
    const auto after = [&](int64_t axis) {
      return (divide_up(images.size(axis), block) + taps - 1) * block - before - images.size(axis);
    };
    const at::Tensor padded = at::constant_pad_nd(images.to(at::kBFloat16), {before, after(3), before, after(2)});
    const at::Tensor squares = padded.unflatten(3, {-1, block}).unflatten(2, {-1, block});
    return to_images(align(squares.permute({0, 2, 4, 1, 3, 5}).flatten(3), 3));
  };
}

}  // namespace

Layer conv_blocks(std::span<const ConvBlock> blocks) {
  const ConvNorm& first = blocks.front().path.front();
  const Layer stack = first.weight.size(1) % kernels::alignment != 0 ? stack_pixels(first) : Layer();
  const auto all = std::make_shared<std::vector<Block>>();
  for (const ConvBlock& block : blocks) all->emplace_back(block, stack && all->empty());

  return [=](const at::Tensor& images) {
    const at::Tensor input = stack ? stack(images) : images;
    at::Tensor output = to_pixels(input, at::kBFloat16);
    std::vector<Block::Trace> traces;
    for (const Block& block : *all) {
      Block::Trace trace = block.forward(output);
      output = trace.maps.back();
      if (tracks_gradient(input)) traces.push_back(std::move(trace));
    }
    return with_gradient(input, to_images(output), [all, traces = std::move(traces)](const at::Tensor& incoming) {
      at::Tensor gradient = to_pixels(incoming, at::kBFloat16);
      for (size_t i = all->size(); i-- > 0;) gradient = (*all)[i].backward(gradient, traces[i]);
      return to_images(gradient);
    });
  };
}

}  // namespace misrank::nn::gpu
