#pragma once

#include "misrank/models/model.h"
#include "misrank/models/transformer.h"

namespace misrank {

struct VitConfig {
  TransformerConfig transformer;
  int64_t patch = 16;
  int64_t trained_size = 224;  // the image side that the stored position vectors are for
  int64_t height = 224;
  int64_t width = 224;
  Normalization normalization = {};
  bool patch_bias = true;
  bool input_norm = false;  // of the tokens, before the first block

  int64_t trained_patches() const { return (trained_size / patch) * (trained_size / patch); }
};

/// Resizes the position vectors of a square grid, [side * side, width], to [rows * columns, width].
at::Tensor resize_positions(const at::Tensor& positions, int64_t rows, int64_t columns);

/// Cuts images into patches, and adds position vectors, resized if the input size is not the trained one.
///
/// Weights: patches.{weight,bias}.
class PatchEmbedding {
 public:
  /// `positions` is [trained patches, width].
  PatchEmbedding(const VitConfig& config, const nn::Parameters& parameters, const at::Tensor& positions);

  /// [items, 3, height, width] to [items, patches, width].
  at::Tensor operator()(const at::Tensor& images) const;

 private:
  VitConfig config_;
  nn::Layer projection_;
  at::Tensor trained_positions_;
  at::Tensor positions_;  // for the model's input size
};

/// A vision transformer with a class token. The features are that token's last state.
///
/// Weights: those of PatchEmbedding and Transformer, class_token, positions and input_norm.
class Vit final : public ImageTower {
 public:
  Vit(const VitConfig& config, const nn::Parameters& parameters);

  at::Tensor features(const at::Tensor& images) const override;
  bool reads_any_size() const override { return true; }
  /// Every token's last state: [items, 1 + patches, width].
  at::Tensor states(const at::Tensor& images) const;

 private:
  at::Tensor tokens(const at::Tensor& images) const;

  at::Tensor positions_;  // [1 + trained patches, width]
  PatchEmbedding patches_;
  at::Tensor class_token_;
  std::optional<nn::LayerNorm> input_norm_;
  Transformer transformer_;
};

}  // namespace misrank
