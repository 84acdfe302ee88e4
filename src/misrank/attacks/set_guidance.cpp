#include "misrank/attacks/set_guidance.h"

#include <ATen/ATen.h>

#include <array>
#include <cmath>

#include "misrank/models/resizing.h"

namespace misrank {
namespace {

at::Tensor scale_view(const at::Tensor& images, int64_t number, Batch& batch, double noise) {
  if (number == 0) return images;
  const double scale = std::array{0.5, 0.75, 1.25, 1.5}.at(number - 1);
  const auto scaled = [&](int64_t axis) {
    return std::max<int64_t>(1, static_cast<int64_t>(scale * double(images.size(axis))));
  };
  const Resize bicubic = [](const at::Tensor& input, at::IntArrayRef size) {
    return at::upsample_bicubic2d(input, size, false);
  };
  const at::Tensor noisy =
      images + batch.draw([&](Random& random, at::IntArrayRef shape) { return random.normal(shape, noise); });
  const at::Tensor resized = resize_by_products(noisy, {scaled(2), scaled(3)}, bicubic, "aliased bicubic").clamp(0, 1);
  return resize_by_products(resized, images.sizes().slice(2), bicubic, "aliased bicubic");
}

}  // namespace

at::Tensor SetGuidance::gradient_over_scales(const Objective& objective, const at::Tensor& images, Batch& batch) const {
  return gradient_over_views(objective, images, scale_views, [&](const at::Tensor& input, int64_t number) {
    return scale_view(input, number, batch, plan.settings.number("noise"));
  });
}

Proposal SetGuidance::propose(Batch& batch) const {
  TextCache texts(context, &Surrogate::encode_text);
  const WordSearch words(substitutes_, batch, plan.budget.words, texts);
  const at::Tensor owners = owners_of(batch);
  const at::Tensor clean = substitutes_ ? embed_clean(context, batch.images) : at::Tensor();
  const std::vector<Edits> first = substitutes_ ? words.away_from(clean.index_select(0, owners)) : std::vector<Edits>();
  if (plan.budget.levels == 0) return {batch.images, first};

  SignAscent ascent(batch, plan, {});
  ascent.random_start();
  const Guide guide = attack_images(batch, ascent, sum_by_query(batch, texts(captions_of(batch, first))));
  if (!substitutes_) return {ascent.images()};
  return {ascent.images(), words.away_from(guide(clean).index_select(0, owners))};
}

AttackInfo set_guidance_info(std::vector<Setting> own, decltype(Schedule::passes) passes) {
  own.push_back({"noise", 0.05, "the deviation of the Gaussian noise on a scaled view", Concern::images, 0, 1});
  AttackInfo info;
  info.words = WordBudget("1");
  info.schedule = Schedule{.description = "10 steps of eps / 4",
                           .steps = [](const Plan&) { return 10; },
                           .alpha = [](double eps, int64_t) { return eps / 4; },
                           .passes = std::move(passes)};
  info.settings = with_substitute_settings(std::move(own));
  info.needs_text = true;
  info.uses_masked_model = true;
  return info;
}

}  // namespace misrank
