#pragma once

#include <span>

#include "misrank/models/model.h"

namespace misrank {

/// A fusion head's logits for chosen pairs of an image and a text. Each image is encoded once, with its keys and
/// values, for all of its texts; each text is read once; and a pair is fused once, however often it is asked for.
class PairLogits {
 public:
  explicit PairLogits(int64_t images) : texts_(images), logits_(images) {}

  void want(int64_t image, int64_t text);
  /// Ends the wanting. Gives the images that have pairs, `size` at a time, each batch to be fused or restored.
  std::vector<std::vector<int64_t>> batches(int64_t size);
  const std::vector<int32_t>& texts_of(int64_t image) const { return texts_[image]; }
  int64_t count(const std::vector<int64_t>& images) const;

  /// Works out those images' pairs, and returns their logits, [pairs, classes]. `pixels` are as the model reads them,
  /// and `report` is told how many pairs were just done. The wanted texts' states stay in memory from the first call.
  at::Tensor fuse(const Model& model, const std::vector<int64_t>& images, const at::Tensor& pixels,
                  const std::vector<std::string>& texts, const std::function<void(int64_t pairs)>& report);
  /// Takes what `fuse` gave for them, at any time.
  void restore(const std::vector<int64_t>& images, const at::Tensor& logits);

  std::span<const float> operator()(int64_t image, int64_t text) const;

 private:
  /// For each text, [tokens, width], or undefined if it is not wanted.
  std::vector<at::Tensor> read_texts(const Model& model, const std::vector<std::string>& texts) const;

  std::vector<std::vector<int32_t>> texts_;  // for each image; sorted and unique once batched
  std::vector<at::Tensor> logits_;           // for each image, [its texts, classes]
  std::vector<at::Tensor> text_states_;
};

}  // namespace misrank
