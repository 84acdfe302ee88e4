// Attacks on classifiers, as the ODFA paper uses them: the label is the model's own prediction for the clean image.

#include <ATen/ATen.h>

#include "misrank/attacks/feature_attacks.h"
#include "misrank/base/error.h"

namespace misrank {
namespace {

template <bool TowardLeastLikely>
struct ClassAttack final : Attack {
  ClassAttack(const Plan& plan, const Context& context) : plan(plan), context(context) {}

  Proposal propose(Batch& batch) const override {
    std::vector<at::Tensor> labels;
    for (const Surrogate& surrogate : context.surrogates) {
      const at::Tensor scores =
          surrogate.class_scores(batch.images, Surrogate::Images::clean).log_softmax(2).logsumexp(1, true);
      if (scores.size(2) < 2) {
        throw InputError("{} scores only one class. Give a score for each of two or more.", surrogate.model().name);
      }
      labels.push_back(TowardLeastLikely ? scores.argmin(2, true) : scores.argmax(2, true));
    }
    const auto cross_entropy = [&](const at::Tensor& images) {
      at::Tensor sum = images.new_zeros({});
      for (size_t i = 0; i < labels.size(); ++i) {
        const at::Tensor scores = context.surrogates[i].class_scores(images);
        const at::Tensor label = labels[i].expand({-1, scores.size(1), 1});
        // Cross-entropy is the softplus of the other classes' log-odds. For one head those alone have the same signs in
        // their gradient, which does not vanish where the model is sure.
        const at::Tensor odds = scores.scatter(2, label, -INFINITY).logsumexp(2) - scores.gather(2, label).squeeze(2);
        sum = sum + (labels.size() * odds.size(1) == 1 ? odds : at::softplus(odds)).sum(1);
      }
      return TowardLeastLikely ? -sum : sum;
    };
    SignAscent ascent = paper_ascent(batch, plan);
    ascent.climb(cross_entropy, plan.steps);
    return {ascent.images()};
  }

  const Plan& plan;
  const Context& context;
};

}  // namespace

AttackInfo bim() {
  return {.name = "bim",
          .summary = "Small steps away from the class that the model predicts.",
          .source = "Kurakin et al., Adversarial Examples in the Physical World, arXiv:1607.02533",
          .levels = 16,
          .schedule = grey_level_steps(),
          .settings = {random_start_setting()},
          .needs_class_scores = true,
          .make = make_attack<ClassAttack<false>>};
}

AttackInfo least_likely() {
  AttackInfo info = bim();
  info.name = "least-likely";
  info.summary = "Small steps toward the class that the model finds least likely.";
  info.make = make_attack<ClassAttack<true>>;
  return info;
}

AttackInfo fgsm() {
  AttackInfo info = bim();
  info.name = "fgsm";
  info.summary = "One step away from the class that the model predicts.";
  info.source = "Goodfellow et al., Explaining and Harnessing Adversarial Examples, arXiv:1412.6572";
  info.schedule = ten_even_steps();
  info.schedule->description = "1 step of eps / steps";
  info.schedule->steps = [](const Plan&) { return 1; };
  info.schedule->fills_passes = false;
  return info;
}

}  // namespace misrank
