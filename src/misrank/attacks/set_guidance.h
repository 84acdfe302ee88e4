#pragma once

// SGA's frame, which DRA and SA-AET share: an image is attacked with the set of its captions, over a set of scales.

#include "misrank/attacks/word_search.h"

namespace misrank {

/// SGA's views: the images themselves, and then noisy copies resized to another scale and back.
constexpr int64_t scale_views = 5;

/// Attacks the captions against the clean image, the image against those captions, and then the clean captions again.
class SetGuidance : public Attack {
 public:
  SetGuidance(const Plan& plan, const Context& context)
      : plan(plan), context(context), substitutes_(substitutes_for(plan, context)) {}

  Proposal propose(Batch& batch) const final;

 protected:
  /// Takes the ascent from its random start to its end, away from `aims`. Returns what the captions should then move
  /// away from, [queries, width], which is worked out only if words may change.
  using Guide = std::function<at::Tensor(const at::Tensor& clean_embeddings)>;
  virtual Guide attack_images(Batch& batch, SignAscent& ascent, const at::Tensor& aims) const = 0;

  at::Tensor gradient_over_scales(const Objective& objective, const at::Tensor& images, Batch& batch) const;

  const Plan& plan;
  const Context& context;

 private:
  std::optional<Substitutes> substitutes_;
};

/// What these attacks declare alike. `own` are the further settings.
AttackInfo set_guidance_info(std::vector<Setting> own, decltype(Schedule::passes) passes);

}  // namespace misrank
