#pragma once

// Resizing and blurring as linear maps along each axis, whose gradients are as quick as they are.

#include <ATen/core/Tensor.h>

#include <functional>
#include <string_view>

namespace misrank {

using Resize = std::function<at::Tensor(const at::Tensor& images, at::IntArrayRef size)>;

/// [from, to], on the CPU: how much of each input pixel `resize` gives to each output pixel, along one axis.
at::Tensor resizing_weights(int64_t from, int64_t to, const Resize& resize, at::ScalarType type);

/// Resizes [..., height, width] floats as `resize` would. Its weights are kept under `name`, for the next step.
at::Tensor resize_by_products(const at::Tensor& images, at::IntArrayRef size, const Resize& resize,
                              std::string_view name);

/// Convolves each colour with a Gaussian sampled at `offsets`, which are in deviations. `padding` is conv2d's.
at::Tensor gaussian_blur(const at::Tensor& images, const at::Tensor& offsets, std::string_view padding);

}  // namespace misrank
