#include "misrank/attacks/attack.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "misrank/base/parallel.h"
#include "misrank/base/progress.h"

namespace misrank {

at::Tensor Batch::draw(const std::function<at::Tensor(Random&, at::IntArrayRef shape)>& values) {
  std::vector<at::Tensor> drawn(queries.size());
  for_each_index(std::ssize(drawn), [&](int64_t i) { drawn[i] = values(queries[i].random, images.sizes().slice(1)); });
  return at::stack(drawn).to(images.device());
}

std::vector<int64_t> Corpus::draw_others(Query& query, int64_t count) const {
  const std::vector<int64_t> own = alike(query.index);
  const int64_t others = size - std::ssize(own);
  std::vector<int64_t> drawn = query.random.choose(std::min(count, others), others);
  for (int64_t& item : drawn) {
    for (const int64_t skipped : own) item += item >= skipped ? 1 : 0;
  }
  return drawn;
}

void Corpus::notice_if_fewer(int64_t others) const {
  if (size - 1 < others) {
    notice(fmt::format("The data has only {} other images, so that many are drawn as unrelated.", size - 1));
  }
}

Schedule ten_even_steps() {
  return {.description = "10 steps of eps / steps",
          .steps = [](const Plan&) { return 10; },
          .alpha = [](double eps, int64_t steps) { return eps / static_cast<double>(steps); }};
}

Schedule grey_level_steps() {
  // The paper's rule rounds half to even. At 1/255 it gives only ODFA's random step, which would pass for robustness.
  const auto steps = [](const Plan& plan) {
    const auto eps = static_cast<double>(plan.budget.levels);
    return std::max<int64_t>(2, std::lrint(std::min(eps + 4, 1.25 * eps)));
  };
  return {.description = "min(eps + 4, 1.25 eps) steps (at least 2) of 1/255",
          .steps = steps,
          .alpha = [](double, int64_t) { return 1.0 / 255; }};
}

}  // namespace misrank
