#pragma once

#include "misrank/metrics/ranks.h"

namespace misrank {

/// A query that is worth showing.
struct ExampleQuery {
  enum class Kind : uint8_t { worst, typical, surviving };

  int64_t query = 0;
  Kind kind = Kind::worst;
};

/// Up to two of each kind, the first of each coming first: those that fell deepest, the median ones, and those that
/// fell least. They are among the queries that were right when clean, if any was. It reads only what ranks.csv has.
std::vector<ExampleQuery> choose_examples(const std::vector<Ranking>& clean, const std::vector<Ranking>& attacked);

}  // namespace misrank
