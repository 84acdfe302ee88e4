#include "misrank/models/vit.h"

#include <ATen/ATen.h>

#include <cmath>

#include "misrank/base/error.h"
#include "misrank/nn/watch.h"

namespace misrank {

at::Tensor resize_positions(const at::Tensor& positions, int64_t rows, int64_t columns) {
  const int64_t side = std::lround(std::sqrt(positions.size(0)));
  if (rows == side && columns == side) return positions;
  const at::Tensor grid = positions.t().reshape({1, -1, side, side});
  return at::upsample_bicubic2d(grid, {rows, columns}, false).flatten(2)[0].t().contiguous();
}

PatchEmbedding::PatchEmbedding(const VitConfig& config, const nn::Parameters& parameters, const at::Tensor& positions)
    : config_(config),
      trained_positions_(positions),
      positions_(resize_positions(positions, config.height / config.patch, config.width / config.patch)) {
  const int64_t width = config.transformer.width;
  projection_ = nn::linear({parameters.tensor("patches.weight", {width, 3, config.patch, config.patch}).flatten(1),
                            config.patch_bias ? parameters.tensor("patches.bias", {width}) : at::Tensor()},
                           parameters.execution());
}

at::Tensor PatchEmbedding::operator()(const at::Tensor& images) const {
  const int64_t patch = config_.patch;
  const int64_t rows = images.size(2) / patch;
  const int64_t columns = images.size(3) / patch;
  if (rows == 0 || columns == 0) {
    throw InputError("An image of {}x{} is smaller than the model's patch. Use larger scales.", images.size(3),
                     images.size(2));
  }
  const bool usual = rows == config_.height / patch && columns == config_.width / patch;
  const at::Tensor patches = config_.normalization(images)
                                 .slice(2, 0, rows * patch)
                                 .slice(3, 0, columns * patch)
                                 .reshape({-1, 3, rows, patch, columns, patch})
                                 .permute({0, 2, 4, 1, 3, 5})
                                 .reshape({-1, 3 * patch * patch});
  const at::Tensor grid = projection_(patches).unflatten(0, {images.size(0), rows, columns});
  return nn::Watch::show(nn::Site::patches, grid).flatten(1, 2) +
         (usual ? positions_ : resize_positions(trained_positions_, rows, columns));
}

Vit::Vit(const VitConfig& config, const nn::Parameters& parameters)
    : positions_(parameters.tensor("positions", {1 + config.trained_patches(), config.transformer.width})),
      patches_(config, parameters, positions_.slice(0, 1)),
      class_token_(parameters.tensor("class_token", {config.transformer.width}) + positions_[0]),
      transformer_(config.transformer, parameters) {
  if (config.input_norm) {
    input_norm_ = parameters.layer_norm("input_norm", config.transformer.width, config.transformer.epsilon);
  }
}

at::Tensor Vit::tokens(const at::Tensor& images) const {
  const at::Tensor all = at::cat({class_token_.expand({images.size(0), 1, -1}), patches_(images)}, 1);
  return input_norm_ ? (*input_norm_)(all) : all;
}

at::Tensor Vit::features(const at::Tensor& images) const {
  const at::Tensor input = tokens(images);
  const nn::Sequences sequences(input.size(0), input.size(1));
  return transformer_(input.flatten(0, 1), sequences, sequences.first_rows());
}

at::Tensor Vit::states(const at::Tensor& images) const {
  const at::Tensor input = tokens(images);
  return transformer_(input.flatten(0, 1), {input.size(0), input.size(1)}).view(input.sizes());
}

}  // namespace misrank
