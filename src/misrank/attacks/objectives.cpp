#include "misrank/attacks/objectives.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include <algorithm>

#include "misrank/nn/autograd.h"
#include "misrank/nn/repeatable.h"

namespace misrank {

Joined join(const Context& context, const std::function<at::Tensor(const Surrogate&)>& encode) {
  std::vector<at::Tensor> parts;
  std::vector<int64_t> widths;
  for (const Surrogate& surrogate : context.surrogates) {
    parts.push_back(encode(surrogate));
    widths.push_back(parts.back().size(1));
  }
  return {at::cat(parts, 1), widths};
}

at::Tensor embed_clean(const Context& context, const at::Tensor& images) {
  return join(context, [&](const Surrogate& surrogate) { return surrogate.encode_clean(images); }).rows;
}

at::Tensor embed_attacked(const Context& context, const at::Tensor& images) {
  const at::AutoGradMode mode(nn::tracks_gradient(images));
  return join(context, [&](const Surrogate& surrogate) { return surrogate.encode_image(images); }).rows;
}

Objective away_from(const Context& context, const at::Tensor& aims) {
  return [&context, aims](const at::Tensor& images) {
    return -(embed_attacked(context, images).unflatten(0, {-1, aims.size(0)}) * aims).sum(2).flatten();
  };
}

bool can_aim_at_captions(const Context& context) {
  return !context.corpus.captions(0).empty() && std::ranges::all_of(context.surrogates, &Surrogate::reads_text);
}

Objective away_from_captions_or_self(const Context& context, const Batch& batch) {
  if (!can_aim_at_captions(context)) return away_from(context, embed_clean(context, batch.images));
  const auto mean_captions = [&](const Surrogate& surrogate) {
    std::vector<at::Tensor> means;
    means.reserve(batch.queries.size());
    for (const Query& query : batch.queries) means.push_back(surrogate.encode_clean(texts_of(query.captions)).mean(0));
    return at::stack(means);
  };
  return away_from(context, join(context, mean_captions).rows);
}

at::Tensor divergence(const at::Tensor& from, const at::Tensor& to, const std::vector<int64_t>& widths) {
  const auto log_probabilities = [&](const at::Tensor& rows) {
    std::vector<at::Tensor> parts = rows.to(at::kDouble).split_with_sizes(widths, -1);
    for (at::Tensor& part : parts) part = part.log_softmax(-1);
    return at::cat(parts, -1);
  };
  const at::Tensor reference = log_probabilities(from);
  return (reference.exp() * (reference - log_probabilities(to))).sum(-1);
}

at::Tensor contrast(const at::Tensor& embedding, const at::Tensor& toward, const at::Tensor& away, double temperature) {
  if (toward.size(0) == 0) return at::zeros({}, embedding.device());
  const at::Tensor scores = (at::cat({toward, away}) * embedding).sum(1) / temperature;
  return scores.log_softmax(0).slice(0, 0, toward.size(0)).mean();
}

std::vector<std::string> texts_of(const std::vector<Caption>& captions) {
  std::vector<std::string> texts;
  texts.reserve(captions.size());
  for (const Caption& caption : captions) texts.push_back(caption.text);
  return texts;
}

at::Tensor owners_of(const Batch& batch) {
  std::vector<int64_t> owners;
  for (int64_t i = 0; i < std::ssize(batch.queries); ++i) {
    owners.insert(owners.end(), batch.queries[i].captions.size(), i);
  }
  return at::tensor(owners).to(batch.images.device());
}

at::Tensor sum_by_query(const Batch& batch, const at::Tensor& rows) {
  return nn::sum_rows(rows, owners_of(batch), std::ssize(batch.queries));
}

}  // namespace misrank
