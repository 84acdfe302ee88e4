#pragma once

// Signed gradient ascent on images, which most attacks use.

#include "misrank/attacks/attack.h"

namespace misrank {

/// One loss for each image, to be raised. It may be given several views of a batch, one after another.
using Objective = std::function<at::Tensor(const at::Tensor& images)>;

at::Tensor gradient_of(const Objective& objective, const at::Tensor& images);

/// The gradient of the objective's sum over `count` differentiable views of the images, a few of which go at a time.
using View = std::function<at::Tensor(const at::Tensor& images, int64_t number)>;
at::Tensor gradient_over_views(const Objective& objective, const at::Tensor& images, int64_t count, const View& view);
/// How many of `count` views of a batch to send through a model together.
int64_t views_at_a_time(int64_t count, int64_t batch);

/// Throws unless `gradient` is finite.
void require_finite(const at::Tensor& gradient);
/// The same, and marks the queries whose gradient is zero. Returns each one's mean magnitude, [queries, 1, 1, 1]. If
/// the gradient is not of the whole batch, `queries` says whose its rows are.
at::Tensor check_gradient(const at::Tensor& gradient, Batch& batch, const std::vector<int64_t>& queries = {});

class SignAscent {
 public:
  struct Options {
    double momentum = 0;  // the decay of MI-FGSM's sum of normalised gradients
    /// Whether a step that runs past 0 or 1 is forgotten, as in PGD, or stays in the perturbation, as in ODFA.
    bool forget_clipped = true;
  };

  SignAscent(Batch& batch, const Plan& plan, Options options);

  const at::Tensor& images() const { return images_; }

  /// What the last step followed. Undefined until then.
  const at::Tensor& velocity() const { return velocity_; }

  /// Adds `change`, and projects onto the budget and the pixel range.
  void move(const at::Tensor& change);
  /// One step of seeded random signs. An objective that aims at an image's own embedding has no gradient until then.
  void random_step();
  /// Moves by seeded uniform noise from `low` times eps to eps.
  void random_start(double low = -1);
  /// One step along `gradient`, from the images or from another point.
  void step(const at::Tensor& gradient, const at::Tensor& from = {});
  /// That many steps, each along what `gradient` gives for its number, from 1. The batch is told of the progress.
  void follow(const std::function<at::Tensor(int64_t step)>& gradient, int64_t steps);
  /// That many steps up `objective`.
  void climb(const Objective& objective, int64_t steps);

 private:
  Batch& batch_;
  double eps_;
  double alpha_;
  Options options_;
  at::Tensor perturbation_;
  at::Tensor images_;
  at::Tensor velocity_;
};

}  // namespace misrank
