#pragma once

#include "misrank/attacks/attack.h"

namespace misrank {

/// What an attack knows of one side of the data, under one surrogate, with no labels. Embeddings share a large common
/// part that plays no part in any ranking, so all directions here are from the items' centre.
class KnownItems {
 public:
  /// The gallery's items, or else only the queries'.
  KnownItems(const Context& context, const Surrogate& surrogate, Side side, bool of_gallery, double centring);

  /// Unit rows.
  at::Tensor directions_of(const at::Tensor& rows) const;
  /// For each row, the direction of the `count` nearest images, of which the nearer weigh more.
  at::Tensor neighbourhoods_of(const at::Tensor& rows, int64_t count) const;

 private:
  at::Tensor centre_;
  at::Tensor directions_;  // of each image
};

}  // namespace misrank
