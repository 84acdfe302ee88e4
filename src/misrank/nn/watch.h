#pragma once

// Looking inside a model, as a forward hook does in PyTorch.

#include <ATen/core/Tensor.h>

#include <vector>

namespace misrank::nn {

enum class Site : uint8_t {
  last_map,         // of a convolutional trunk: [items, channels, height, width]
  patches,          // of a ViT: [items, rows, columns, width]
  attention_input,  // of each plain attention sublayer, after its norm: [tokens, width]
  cross_attention   // the weights: [1, heads, rows, memory tokens]
};

/// Keeps what passes each site on this thread, for as long as it lives.
class Watch {
 public:
  Watch();
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch();

  /// In order.
  std::vector<at::Tensor> seen(Site site) const;

  static bool is_on();
  /// For layers. It returns the tensor.
  static at::Tensor show(Site site, at::Tensor tensor);

 private:
  Watch* outer_;
  std::vector<std::pair<Site, at::Tensor>> seen_;
};

}  // namespace misrank::nn
