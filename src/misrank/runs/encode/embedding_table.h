#pragma once

#include "misrank/runs/encode/encoder.h"

namespace misrank {

/// Embeddings of one side, by number: the data's own, and then a run's. They are kept apart, as a gallery can be large,
/// and those in a file stay there.
struct EmbeddingTable {
  int64_t size = 0;    // of the data's own
  at::Tensor encoded;  // those that are not stored, in order
  at::Tensor saved = {};
  std::shared_ptr<const StoredEmbeddings> stored = {};
  std::vector<int64_t> unstored = {};  // if there is a file, the numbers that it lacks

  at::Tensor operator[](at::IntArrayRef numbers) const;
  /// The rows of a search: those `numbers`, and then any distractors. The table and the numbers outlive it.
  Gallery gallery(const std::vector<int64_t>& numbers, bool with_distractors = true) const;
};

EmbeddingTable clean_table(Encoder& encoder, const ModelSource& model, const Dataset& dataset, Side side);

/// That a search of that side has, beyond the data.
int64_t count_distractors(const ModelSource& model, Side side);

}  // namespace misrank
