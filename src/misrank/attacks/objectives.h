#pragma once

#include "misrank/attacks/ascent.h"

namespace misrank {

/// Every surrogate's rows side by side, so that one dot product sums the members' cosines.
struct Joined {
  at::Tensor rows;
  std::vector<int64_t> widths;  // of each member's part
};
Joined join(const Context& context, const std::function<at::Tensor(const Surrogate&)>& encode);
at::Tensor embed_clean(const Context& context, const at::Tensor& images);
at::Tensor embed_attacked(const Context& context, const at::Tensor& images);

/// Minus the dot product of each image's joined embedding with its query's row of `aims`.
Objective away_from(const Context& context, const at::Tensor& aims);

/// Whether the queries have captions and the surrogates can read them.
bool can_aim_at_captions(const Context& context);

/// Minus the mean cosine of each image to its captions if it can aim at them, and otherwise to its own clean embedding.
Objective away_from_captions_or_self(const Context& context, const Batch& batch);

/// KL(softmax(from) | softmax(to)) for each row, over each member's coordinates, and summed over the members. It is in
/// doubles, because the softmax of a unit vector is nearly flat.
at::Tensor divergence(const at::Tensor& from, const at::Tensor& to, const std::vector<int64_t>& widths);

/// InfoNCE for one embedding [width]: the mean log-probability of the `toward` rows among those and the `away` rows.
at::Tensor contrast(const at::Tensor& embedding, const at::Tensor& toward, const at::Tensor& away, double temperature);

/// The texts of the captions.
std::vector<std::string> texts_of(const std::vector<Caption>& captions);
/// [captions]: the query that each of a batch's captions belongs to.
at::Tensor owners_of(const Batch& batch);
/// [captions, width] to each query's sum, [queries, width].
at::Tensor sum_by_query(const Batch& batch, const at::Tensor& rows);

}  // namespace misrank
