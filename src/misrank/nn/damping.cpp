#include "misrank/nn/damping.h"

#include <ATen/ATen.h>

#include <utility>

#include "misrank/nn/autograd.h"

namespace misrank::nn {
namespace {

at::Tensor& current_shares() {
  thread_local at::Tensor shares;
  return shares;
}

}  // namespace

Damping::Damping(at::Tensor shares) : outer_(std::exchange(current_shares(), std::move(shares))) {}

Damping::~Damping() { current_shares() = std::move(outer_); }

at::Tensor Damping::shares_for(const Sequences& sequences) {
  const at::Tensor& shares = current_shares();
  // A Python model may run one of ours on a batch of its own making.
  if (!shares.defined() || shares.size(0) != sequences.count() || (shares == 1).all().item<bool>()) return {};
  return select_rows(shares, sequences.owners()).unsqueeze(1);
}

at::Tensor damp_branch(const at::Tensor& input, const at::Tensor& output, const at::Tensor& shares) {
  return with_gradients({input, output}, output, [shares = send(shares, input.device())](const at::Tensor& gradient) {
    return std::vector{gradient * (1 - shares), gradient * shares};
  });
}

void damp_scores(const at::Tensor& gradient, const at::Tensor& shares) {
  gradient.slice(1, 0, gradient.size(1) / 3 * 2)
      .mul_(send(shares.square().to(gradient.scalar_type()), gradient.device()));
}

}  // namespace misrank::nn
