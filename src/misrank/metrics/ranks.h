#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <cstdint>
#include <functional>
#include <vector>

#include "misrank/metrics/gallery.h"

namespace misrank {

/// Gallery indices for one query. Neither list repeats an index, and they share none.
struct Answers {
  std::vector<int64_t> right;
  std::vector<int64_t> junk = {};  // left out of the ranking
  /// If there are any, the similarities of the `right` items, which replace those that the gallery gives.
  std::vector<float> similarities = {};

  /// Writes those into a row of similarities to the whole gallery.
  void replace_similarities(float* row) const {
    for (size_t i = 0; i < similarities.size(); ++i) row[right[i]] = similarities[i];
  }
};

/// Of recall and precision.
constexpr std::array<int64_t, 3> recall_depths{1, 5, 10};

/// The steps of recall, up to all the right answers, at which precision is kept.
constexpr size_t recall_steps = 10;

/// One of a query's first results.
struct Leader {
  int32_t item = -1;  // in the gallery; -1 past its end
  bool is_right = false;
};

/// Where one query's right answers came. A tie with a wrong answer counts against the right one.
struct Ranking {
  int64_t rank = 0;              // of the best right answer, from 1; 0 if the query has none
  float similarity = 0;          // of that answer
  double average_precision = 0;  // by the trapezoid rule
  double plain_average_precision = 0;
  /// At each depth, or at the last right answer if that comes sooner, as in the revisited Oxford and Paris.
  std::array<float, recall_depths.size()> precision{};
  std::array<float, recall_steps> precision_by_recall{};
  std::array<Leader, 5> leaders{};

  /// The gallery item in first place.
  int64_t top() const { return leaders[0].item; }
  bool is_within(int64_t depth) const { return rank > 0 && rank <= depth; }
  /// Takes the worse of each score.
  void worsen(const Ranking& other);
};

/// Ranks a row of similarities by counting, with no sort of the gallery.
Ranking rank_answers(const float* similarities, int64_t gallery, const Answers& answers);

/// The worst ranking that is possible: every irrelevant item comes before every relevant one.
Ranking rank_last(const Answers& answers, int64_t gallery_size);

/// Exact search by fp32 dot product, a block of queries at a time. `answers` is called from several threads.
std::vector<Ranking> search(const at::Tensor& queries, const Gallery& gallery,
                            const std::function<Answers(int64_t query)>& answers);

}  // namespace misrank
