// One pattern for all queries, learned on a sample of the data against the centres of its clusters.

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "misrank/attacks/ascent.h"
#include "misrank/attacks/objectives.h"
#include "misrank/base/error.h"
#include "misrank/base/progress.h"
#include "misrank/nn/repeatable.h"

namespace misrank {
namespace {

/// Unit centres of k-means on unit rows, started from the first rows, which come in a random order.
at::Tensor cluster_centres(const at::Tensor& rows, int64_t count) {
  constexpr int rounds = 20;
  at::Tensor centres = rows.slice(0, 0, count);
  for (int round = 0; round < rounds; ++round) {
    // A centre with no rows keeps its place.
    centres = unit_rows(1e-6 * centres + nn::sum_rows(rows, rows.mm(centres.t()).argmax(1), centres.size(0)));
  }
  return centres;
}

/// LambdaRank's loss for the reverse of the clean order, from similarities to the centres, [centres].
at::Tensor list_loss(const at::Tensor& now, const at::Tensor& clean) {
  const auto places = [](const at::Tensor& scores) { return scores.argsort(true, 0, true).argsort().to(at::kFloat); };
  const auto between = [](const at::Tensor& values) { return values.unsqueeze(1) - values; };
  // [i, j]: what swapping the two would change in NDCG, where i should come first.
  const at::Tensor weights = between(places(clean)).relu() * between(1 / (places(now.detach()) + 2).log2()).abs();
  return (weights * at::softplus(-between(now))).sum() / weights.sum();
}

at::Tensor with_pattern(const at::Tensor& images, const at::Tensor& pattern) {
  return (images + nn::bilinear(pattern, {images.size(2), images.size(3)}, /*align_corners=*/true)).clamp(0, 1);
}

/// Each step takes one image of the sample: first to embed it, and then once in each epoch to move the pattern.
class PatternLearner {
 public:
  PatternLearner(const Plan& plan, const Context& context) : plan_(plan), context_(context) {
    const std::vector<int64_t>& gallery = context_.corpus.never_queries;
    const int64_t pool = gallery.empty() ? context_.corpus.size : std::ssize(gallery);
    count_ = std::min(plan_.settings.count("images"), pool);
    clusters_ = plan_.settings.choice("loss") == "point" ? 1 : std::min(plan_.settings.count("clusters"), count_);
    notice(fmt::format(
        "The pattern is learned on {} images in {} cluster(s){}.", count_, clusters_,
        gallery.empty() ? ". The data has no separate gallery, so queries may be among them" : " of the gallery"));
    sample_ = random_.choose(count_, pool);
    for (int64_t& item : sample_) item = gallery.empty() ? item : gallery[item];
  }

  /// [1, 3, the largest height, the largest width].
  at::Tensor learn() {
    const auto advance = [this](int64_t step, State& state) {
      step < count_ ? embed(step, state) : descend(step / count_ - 1, step % count_, state);
    };
    const auto result = [](const State& state) {
      if (state.at("velocity").any().item<bool>()) return state.at("pattern");
      throw InputError("uap found no gradient on any image. Attack another model, with this one as --target.");
    };
    return context_.prepare({"Learning the pattern", count_ * (plan_.steps + 1), advance, result});
  }

 private:
  using State = Preparation::State;

  at::Tensor image(int64_t place) const { return context_.corpus.image(sample_[place]).unsqueeze(0); }

  void embed(int64_t place, State& state) const {
    const at::Tensor pixels = image(place);
    const at::Tensor row = unit_rows(embed_clean(context_, pixels))[0];
    if (place == 0) state = {{"clean", at::zeros({count_, row.size(0)})}, {"velocity", at::zeros({1, 3, 1, 1})}};
    state["clean"][place].copy_(row);
    at::Tensor& velocity = state["velocity"];
    velocity =
        at::zeros({1, 3, std::max(velocity.size(2), pixels.size(2)), std::max(velocity.size(3), pixels.size(3))});
    if (place + 1 == count_) state["pattern"] = plan_.alpha * Random(random_).signs(velocity.sizes());
  }

  void descend(int64_t epoch, int64_t turn, State& state) {
    if (!centres_.defined()) {
      for (auto& [name, tensor] : state) tensor = tensor.to(context_.device);
      centres_ = cluster_centres(state["clean"], clusters_);
    }
    for (; epochs_drawn_ <= epoch; ++epochs_drawn_) order_ = random_.choose(count_, count_);
    const at::Tensor pixels = image(order_[turn]);
    const auto of_pattern = [&](const at::Tensor& pattern) {
      return loss(unit_rows(embed_attacked(context_, with_pattern(pixels, pattern)))[0], state["clean"][order_[turn]]);
    };
    const at::Tensor gradient = gradient_of(of_pattern, state["pattern"]);
    const at::Tensor size = gradient.abs().mean({1, 2, 3}, true);
    require_finite(size);
    state["velocity"] += gradient / size.clamp_min(1e-30);
    state["pattern"] = (state["pattern"] - plan_.alpha * std::exp(-0.01 * double(epoch)) * state["velocity"].sign())
                           .clamp(-plan_.budget.eps(), plan_.budget.eps());
  }

  /// To be lowered. The embeddings are [width].
  at::Tensor loss(const at::Tensor& now, const at::Tensor& clean) const {
    if (clusters_ < 2) return now.dot(clean);
    const at::Tensor before = centres_.mv(clean);
    if (plan_.settings.choice("loss") == "list") return list_loss(centres_.mv(now), before);
    const auto distance = [&](const at::Tensor& centre) { return 10 * (now - centres_[centre]).norm(); };
    return (distance(before.argmin()) - distance(before.argmax()) + 0.8).relu();
  }

  static constexpr uint64_t own_stream = -2;  // items use their indices

  const Plan& plan_;
  const Context& context_;
  Random random_{context_.seed, own_stream};
  int64_t count_ = 0;
  int64_t clusters_ = 0;
  std::vector<int64_t> sample_;
  // These follow from the seed and the state, so they are not saved.
  at::Tensor centres_;
  std::vector<int64_t> order_;
  int64_t epochs_drawn_ = 0;
};

class Uap final : public Attack {
 public:
  Uap(const Plan& plan, const Context& context) : pattern_(PatternLearner(plan, context).learn()) {}

  Proposal propose(Batch& batch) const override { return {with_pattern(batch.images, pattern_)}; }

 private:
  at::Tensor pattern_;
};

}  // namespace

AttackInfo uap() {
  return {.name = "uap",
          .summary = "Learns one pattern on a sample of the data, and adds it to every query.",
          .source = "Li et al., Universal Perturbation Attack Against Image Retrieval, arXiv:1812.00552",
          .levels = 10,
          .schedule = Schedule{.description = "10 passes over the sample, in steps of eps / 10",
                               .steps = [](const Plan&) { return 10; },
                               .alpha = [](double eps, int64_t) { return eps / 10; }},
          .settings = {{.name = "loss",
                        .default_value = "list",
                        .help = "list: reverse the order of the clusters; pair: from the nearest to the farthest; "
                                "point: lower the cosine",
                        .choices = {"list", "pair", "point"}},
                       {"images", int64_t{1024}, "in the sample", Concern::images, 1, 1e6},
                       {"clusters", int64_t{512}, "of the sample, by k-means", Concern::images, 2, 4096}},
          .check =
              [](const Plan& plan) {
                if (plan.settings.choice("loss") == "point" && plan.settings.was_assigned("clusters")) {
                  throw IdleOption("--set clusters", "the point loss has none");
                }
              },
          .make = make_attack<Uap>};
}

}  // namespace misrank
