#pragma once

#include "misrank/io/matrix_file.h"

namespace misrank {

/// A model's embeddings of one side of a data set, in a file.
struct StoredEmbeddings {
  MatrixFile file;
  std::vector<int64_t> places;  // for each of the data's rows, its row in the file, or -1
  int64_t listed = 0;           // the file's rows past these are distractors, which are wrong for every query

  int64_t distractors() const { return file.rows() - listed; }
  /// Unit rows of the file. One that is not finite, or is zero, is refused.
  at::Tensor read(std::span<const int64_t> rows) const;
};

}  // namespace misrank
