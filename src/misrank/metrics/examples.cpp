#include "misrank/metrics/examples.h"

#include <algorithm>
#include <cmath>

namespace misrank {

std::vector<ExampleQuery> choose_examples(const std::vector<Ranking>& clean, const std::vector<Ranking>& attacked) {
  const bool any_right = std::ranges::contains(clean, 1, &Ranking::rank);
  std::vector<int64_t> order;
  for (int64_t query = 0; query < std::ssize(clean); ++query) {
    if (any_right ? clean[query].rank == 1 : clean[query].rank > 0) order.push_back(query);
  }
  std::ranges::stable_sort(order, std::greater(), [&](int64_t query) {
    return std::pair(attacked[query].rank, -std::lround(1000 * attacked[query].similarity));
  });

  using enum ExampleQuery::Kind;
  std::vector<ExampleQuery> chosen;
  const int64_t count = std::ssize(order);
  for (int64_t next = 0; next < std::min<int64_t>(2, count); ++next) {
    for (const auto& [place, kind] :
         {std::pair(next, worst), {count / 2 - next, typical}, {count - 1 - next, surviving}}) {
      if (!std::ranges::contains(chosen, order[place], &ExampleQuery::query)) chosen.push_back({order[place], kind});
    }
  }
  return chosen;
}

}  // namespace misrank
