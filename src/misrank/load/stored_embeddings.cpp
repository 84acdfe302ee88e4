#include "misrank/load/stored_embeddings.h"

#include <ATen/ATen.h>

#include "misrank/base/error.h"

namespace misrank {

at::Tensor StoredEmbeddings::read(std::span<const int64_t> rows) const {
  const at::Tensor values = file.read(rows);
  const at::Tensor lengths = values.norm(2, 1, true);
  if (const at::Tensor bad = (~lengths.isfinite() | (lengths == 0)).flatten().nonzero(); bad.numel() > 0) {
    throw InputError("{}: row {} is zero or not finite. Embed that item again.", file.what(),
                     rows[bad[0].item<int64_t>()]);
  }
  // A row that is a unit already keeps its bits, and so its ties.
  return values.div_(lengths.masked_fill_((lengths - 1).abs() < 1e-6, 1));
}

}  // namespace misrank
