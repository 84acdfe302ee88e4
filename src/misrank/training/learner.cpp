#include "misrank/training/learner.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include <cmath>

#include "misrank/attacks/ascent.h"
#include "misrank/attacks/crafter.h"
#include "misrank/base/error.h"
#include "misrank/nn/adam.h"
#include "misrank/nn/autograd.h"

namespace misrank {
namespace {

bool is_statistic(const std::string& name) { return name.ends_with("running_mean") || name.ends_with("running_var"); }

bool is_head(const std::string& name) { return name.contains(".add_block.") || name.contains(".classifier.0."); }

/// Shifts each image by up to `pad` pixels, and mirrors half of them.
void augment(Batch& batch, int64_t pad, bool repeat_edge) {
  std::vector<at::Tensor> images = batch.images.unbind();
  for (size_t i = 0; i < images.size(); ++i) {
    Random& random = batch.queries[i].random;
    const auto shift = [&](int64_t axis) {
      const int64_t most = std::min(pad, images[i].size(axis) / 8);
      return random.below(2 * most + 1) - most;
    };
    const int64_t down = shift(1);
    const int64_t right = shift(2);
    images[i] = at::pad(images[i], {right, -right, down, -down}, repeat_edge ? "replicate" : "constant");
    if (random.chance(0.5)) images[i] = images[i].flip(2);
  }
  batch.images = at::stack(images);
}

at::Tensor dropout(const at::Tensor& features, double share, Batch& batch) {
  if (share == 0) return features;
  const at::Tensor draws =
      batch.draw([&](Random& random, at::IntArrayRef) { return random.uniform({features.size(1)}, 0, 1); });
  return features * (draws >= share) / (1 - share);
}

}  // namespace

at::Tensor initial_tensor(const std::string& name, at::IntArrayRef shape, uint64_t seed) {
  if (shape.size() == 1) {
    return name.ends_with("bias") || name.ends_with("running_mean") ? at::zeros(shape) : at::ones(shape);
  }
  uint64_t stream = 0;
  for (const char letter : name) stream = stream * 131 + letter;
  const auto fan_out = static_cast<double>(c10::multiply_integers(shape)) / static_cast<double>(shape[1]);
  const bool narrows = name.contains("add_block");
  at::Tensor weight = Random(seed, stream).normal(shape, shape.size() == 2 && !narrows ? 1e-3 : std::sqrt(2 / fan_out));
  if (!narrows) return weight;
  // The nearest matrix with equal singular values, which starts by keeping the pretrained features' angles best.
  const auto [left, values, right] = at::linalg_svd(weight, false);
  return left.mm(right) * values.square().mean().sqrt();
}

Learner::Learner(Recipe recipe, Tensors weights, Build build, nn::Precision precision, int64_t steps_per_epoch,
                 uint64_t seed)
    : recipe_(std::move(recipe)),
      weights_(std::move(weights)),
      build_(std::move(build)),
      precision_(precision),
      steps_per_epoch_(steps_per_epoch),
      seed_(seed) {
  if (!recipe_.uses_labels()) original_ = build_(weights_, {.precision = precision_, .gradients = false});
  for (auto& [name, weight] : weights_) {
    weight = weight.clone(weight.dim() == 4 ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::Contiguous);
    weight.requires_grad_(!is_statistic(name));
  }
}

Model Learner::frozen() const {
  Tensors constants = weights_;
  for (auto& [name, weight] : constants) weight = weight.detach();
  return build_(constants, {.precision = precision_});
}

Learner::Outcome Learner::step(int64_t number, const at::Tensor& images, const at::Tensor& labels) {
  Batch batch{to_unit_range(images), {}};
  for (int64_t i = 0; i < images.size(0); ++i) {
    batch.queries.push_back({i, {}, Random(seed_, number * images.size(0) + i)});
  }
  augment(batch, recipe_.settings.count("pad"), recipe_.settings.choice("padding") == "edge");

  Outcome outcome;
  const at::Tensor loss = recipe_.uses_labels() ? class_loss(number, batch, labels, outcome) : fare_loss(batch);
  outcome.loss = loss.item<double>();
  if (!std::isfinite(outcome.loss)) {
    throw InputError("The loss is not finite in epoch {}. Train again with a lower --set rate.",
                     number / steps_per_epoch_ + 1);
  }
  descend(loss, number);
  return outcome;
}

at::Tensor Learner::class_loss(int64_t number, Batch& batch, const at::Tensor& labels, Outcome& outcome) const {
  at::Tensor attacked;
  if (recipe_.attack && number % steps_per_epoch_ % recipe_.settings.count("every") == 0) {
    attacked = to_unit_range(Crafter(*recipe_.attack, {frozen()}, {}).craft(batch).images);
  }
  const bool fine_tunes = recipe_.kind == Recipe::Kind::fine_tune;
  const bool keeps_statistics = fine_tunes && recipe_.settings.choice("statistics") == "stored";
  const Model model =
      build_(weights_, {.precision = precision_,
                        .tuned = false,
                        .statistics = keeps_statistics ? nn::Statistics::batch_in_heads : nn::Statistics::batch});
  const double dropped = fine_tunes ? recipe_.settings.number("dropout") : 0;
  const auto scores_of = [&](const at::Tensor& images) {  // [items, heads, classes]
    return model.classifier(dropout(model.classified->features(images), dropped, batch))
        .reshape({images.size(0), -1, model.classes});
  };
  const auto cross_entropy = [&](const at::Tensor& scores) {
    return -scores.log_softmax(2).sum(1).gather(1, labels.unsqueeze(1)).mean();
  };
  const at::Tensor scores = scores_of(batch.images);
  outcome.accuracy = 100 * (scores.sum(1).argmax(1) == labels).to(at::kDouble).mean().item<double>();
  const at::Tensor loss = cross_entropy(scores);
  return attacked.defined() ? loss + recipe_.settings.number("weight") * cross_entropy(scores_of(attacked)) : loss;
}

// Batch norms keep their stored statistics, so the model starts as the original.
at::Tensor Learner::fare_loss(Batch& batch) const {
  const at::Tensor clean = original_.tower(Stage::descriptor).features(batch.images);
  const auto distance_in = [&](const Model& model) {
    return [&](const at::Tensor& images) {
      return (model.tower(Stage::descriptor).features(images) - clean).square().sum(1);
    };
  };
  const Plan attack = recipe_.attack.value_or(Plan());
  SignAscent ascent(batch, attack, {});
  ascent.random_start();
  ascent.climb(distance_in(frozen()), attack.steps);
  return distance_in(build_(weights_, {.precision = precision_, .tuned = false}))(ascent.images()).mean();
}

at::Tensor& Learner::moment(const std::string& kind, const std::string& name) {
  at::Tensor& kept = moments_[kind + ":" + name];
  if (!kept.defined()) kept = at::zeros_like(weights_.at(name));
  return kept;
}

void Learner::descend(const at::Tensor& loss, int64_t number) {
  std::vector<std::string> names;
  std::vector<at::Tensor> learned;
  for (const auto& [name, weight] : weights_) {
    if (!weight.requires_grad()) continue;
    names.push_back(name);
    learned.push_back(weight);
  }
  const std::vector<at::Tensor> gradients = nn::gradients(loss, learned);

  const at::NoGradGuard in_place;
  const Settings& settings = recipe_.settings;
  const double share =
      recipe_.rate_share((static_cast<double>(number) + 0.5) / static_cast<double>(recipe_.epochs * steps_per_epoch_));
  const double decay = settings.number("weight_decay");
  const bool fine_tunes = recipe_.kind == Recipe::Kind::fine_tune;
  for (size_t i = 0; i < names.size(); ++i) {
    if (!gradients[i].defined()) continue;
    const double rate = share * settings.number(fine_tunes && is_head(names[i]) ? "head_rate" : "rate");
    at::Tensor& mean = moment("mean", names[i]);
    if (recipe_.uses_labels()) {
      constexpr double momentum = 0.9;
      const at::Tensor gradient = gradients[i].add(learned[i], decay);
      at::add_out(mean, gradient, mean, momentum);
      learned[i].sub_(fine_tunes ? gradient.add_(mean, momentum) : mean, rate);  // the first is Nesterov's
    } else {
      nn::Adam{mean, moment("squares", names[i])}.step(learned[i].mul_(1 - rate * decay), gradients[i], -rate,
                                                       number + 1);
    }
  }
}

Tensors Learner::state() const {
  Tensors state = moments_;
  for (const auto& [name, weight] : weights_) {
    if (is_statistic(name) || moments_.contains("mean:" + name)) state["weight:" + name] = weight.detach();
  }
  return state;
}

void Learner::restore(const Tensors& state) {
  const at::NoGradGuard in_place;
  for (const auto& [key, values] : state) {
    const std::string kind = key.substr(0, key.find(':'));
    const std::string name = key.substr(kind.size() + 1);
    (kind == "weight" ? weights_.at(name) : moment(kind, name)).copy_(values);
  }
}

}  // namespace misrank
