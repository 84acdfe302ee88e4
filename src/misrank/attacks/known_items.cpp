#include "misrank/attacks/known_items.h"

#include <ATen/ATen.h>

#include <numeric>

#include "misrank/attacks/objectives.h"
#include "misrank/base/progress.h"

namespace misrank {
namespace {

at::Tensor encode_queries(const Corpus& corpus, const Surrogate& surrogate, Side side) {
  std::vector<int64_t> items = corpus.queries;
  if (items.empty()) {
    items.resize(corpus.size);
    std::iota(items.begin(), items.end(), 0);
  }
  Progress progress("Encoding the queries", static_cast<double>(items.size()));
  std::vector<at::Tensor> rows;
  for (const int64_t item : items) {
    progress.update(static_cast<double>(rows.size()));
    rows.push_back(side == Side::captions ? surrogate.encode_clean(texts_of(corpus.captions(item)))
                                          : surrogate.encode_clean(corpus.image(item).unsqueeze(0)));
  }
  return at::cat(rows);
}

}  // namespace

KnownItems::KnownItems(const Context& context, const Surrogate& surrogate, Side side, bool of_gallery,
                       double centring) {
  const Corpus& corpus = context.corpus;
  const at::Tensor rows = of_gallery && corpus.gallery
                              ? corpus.gallery(context.number_of(surrogate), side).to(context.device)
                              : encode_queries(corpus, surrogate, side);
  // The mean of a few items says little, and that of one would leave it no direction.
  centre_ = rows.sum(0) * (centring / static_cast<double>(rows.size(0) + 1));
  if (side == Side::images) directions_ = directions_of(rows);
}

at::Tensor KnownItems::directions_of(const at::Tensor& rows) const { return unit_rows(rows - centre_); }

at::Tensor KnownItems::neighbourhoods_of(const at::Tensor& rows, int64_t count) const {
  at::Tensor own = directions_of(rows);
  if (count == 0) return own;
  const auto [cosines, nearest] = own.mm(directions_.t()).topk(std::min(count, directions_.size(0)), 1);
  const at::Tensor neighbours = directions_.index_select(0, nearest.flatten()).unflatten(0, nearest.sizes());
  // The query's own share matters only where no known image is like it.
  return unit_rows((neighbours * cosines.clamp_min(0).square().unsqueeze(2)).sum(1) + 0.01 * own);
}

}  // namespace misrank
