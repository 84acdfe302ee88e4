#include "misrank/attacks/crafter.h"

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "misrank/base/error.h"

namespace misrank {
namespace {

at::Tensor within_levels(const at::Tensor& proposed, const at::Tensor& clean, int64_t levels) {
  if (proposed.sizes() != clean.sizes() || !proposed.is_floating_point()) {
    throw InputError("The attack gave {} {}. It must give floats from 0 to 1 in the batch's shape, {}.",
                     c10::toString(proposed.scalar_type()), proposed.sizes().vec(), clean.sizes().vec());
  }
  if (!proposed.sum().isfinite().item<bool>()) throw InputError("The attack gave pixels that are not finite.");
  // A tensor from Python may lie between grey levels, so the bounds are rounded inward.
  const double reach = static_cast<double>(levels) + 1e-4;
  const at::Tensor original = clean * 255;
  return (proposed.detach().to(clean.options()) * 255)
      .round_()
      .clamp_((original - reach).ceil_(), (original + reach).floor_())
      .clamp_(0, 255)
      .to(at::kByte);
}

std::string within_words(const Edits& proposed, const Caption& caption, const WordBudget& budget) {
  Edits kept;
  for (const WordEdit& edit : proposed) {
    if (std::ssize(kept) == budget.allowed(std::ssize(caption.words))) break;
    TORCH_CHECK(!edit.replacement.empty() && edit.replacement.find_first_of(" \t\r\n") == std::string::npos,
                "the attack proposed a replacement that is not one word");
    const bool repeated = std::ranges::contains(kept, edit.word, &WordEdit::word);
    if (!repeated && edit.replacement != caption.words.at(edit.word).lower) kept.push_back(edit);
  }
  return caption.with(kept);
}

}  // namespace

Crafter::Crafter(Plan plan, const std::vector<Model>& surrogates, Corpus corpus, Languages languages, uint64_t seed,
                 Prepare prepare)
    : plan_(std::move(plan)), context_{{}, std::move(corpus), std::move(languages), seed} {
  for (const Model& model : surrogates) {
    if (!model.device.is_cpu() && !plan_.info->is_users_own) context_.device = model.device;
  }
  context_.corpus.image = [read = context_.corpus.image, device = context_.device](int64_t item) {
    return read(item).to(device);
  };
  context_.prepare = [this, prepare = std::move(prepare)](const Preparation& work) {
    return (prepare ? prepare(work, *cost_) : work.complete()).to(context_.device);
  };
  for (const Model& model : surrogates) {
    context_.surrogates.emplace_back(
        model, context_.corpus.native ? std::nullopt : std::optional(surrogates.front().preprocessing), cost_,
        context_.device, plan_.adaptation);
  }
  attack_ = plan_.info->make(plan_, context_);
}

Crafted Crafter::craft(Batch& batch) {
  *cost_ = {};
  batch.images = batch.images.to(context_.device);
  const Proposal proposal = attack_->propose(batch);
  if (plan_.budget.passes) {
    const double taken = cost_->image_passes() / static_cast<double>(batch.queries.size() * context_.surrogates.size());
    if (taken > static_cast<double>(*plan_.budget.passes)) {
      throw InputError("--passes {}: the attack took {} for each image. Allow more, or make it take fewer.",
                       *plan_.budget.passes, taken);
    }
  }

  Crafted crafted{within_levels(proposal.images, batch.images, plan_.budget.levels).cpu(), {}, *cost_};
  size_t next = 0;
  for (const Query& query : batch.queries) {
    std::vector<std::string>& captions = crafted.captions.emplace_back();
    for (const Caption& caption : query.captions) {
      captions.push_back(proposal.edits.empty() ? caption.text
                                                : within_words(proposal.edits.at(next++), caption, plan_.budget.words));
    }
  }
  return crafted;
}

}  // namespace misrank
