#include "misrank/metrics/ranks.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <limits>
#include <optional>
#include <span>
#include <utility>

namespace misrank {

namespace {

#ifdef __x86_64__
#define MISRANK_WIDEST_VECTORS __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define MISRANK_WIDEST_VECTORS
#endif

constexpr float lowest = -std::numeric_limits<float>::infinity();

MISRANK_WIDEST_VECTORS int32_t count_reaching(const float* values, size_t size, float bar) {
  int32_t count = 0;
#pragma omp simd reduction(+ : count)
  for (size_t i = 0; i < size; ++i) count += values[i] >= bar ? 1 : 0;
  return count;
}

MISRANK_WIDEST_VECTORS float largest_of(const float* values, size_t size) {
  float largest = values[0];
#pragma omp simd reduction(max : largest)
  for (size_t i = 0; i < size; ++i) largest = values[i] > largest ? values[i] : largest;
  return largest;
}

/// The items with the highest similarities so far. Of equals, the first to be offered stays ahead.
class Podium {
 public:
  Podium() { similarities_.fill(lowest); }

  float bar() const { return similarities_.back(); }
  const auto& leaders() const { return leaders_; }

  void offer(float similarity, int64_t item, bool is_right) {
    if (similarity <= bar()) return;
    size_t place = leaders_.size() - 1;
    for (; place > 0 && similarities_[place - 1] < similarity; --place) {
      similarities_[place] = similarities_[place - 1];
      leaders_[place] = leaders_[place - 1];
    }
    similarities_[place] = similarity;
    leaders_[place] = {static_cast<int32_t>(item), is_right};
  }

 private:
  decltype(Ranking::leaders) leaders_;
  std::array<float, std::tuple_size_v<decltype(leaders_)>> similarities_{};
};

/// Counts the wrong answers that come ahead of one query's right ones, over any parts of the gallery.
class RankCounter {
 public:
  /// `similarities` are those of the right answers, of which there must be one.
  RankCounter(const Answers& answers, std::span<const float> similarities)
      : bars_(similarities.begin(), similarities.end()), ahead_(bars_.size()), left_out_(answers.right) {
    for (size_t i = 0; i < bars_.size(); ++i) right_.offer(bars_[i], answers.right[i], true);
    std::ranges::sort(bars_, std::greater());
    left_out_.insert(left_out_.end(), answers.junk.begin(), answers.junk.end());
    std::ranges::sort(left_out_);
  }

  /// The similarities of the items from `first` on, which it overwrites.
  void add(int64_t first, std::span<float> values) {
    for (auto item = std::ranges::lower_bound(left_out_, first);
         item != left_out_.end() && *item < first + std::ssize(values); ++item) {
      values[*item - first] = lowest;
    }
    constexpr size_t block = 512;  // few of which hold a leader
    float largest = lowest;
    for (size_t begin = 0; begin < values.size(); begin += block) {
      const size_t end = std::min(begin + block, values.size());
      const float best = largest_of(&values[begin], end - begin);
      largest = std::max(largest, best);
      for (size_t i = begin; i < end && best > wrong_.bar(); ++i) wrong_.offer(values[i], first + int64_t(i), false);
    }
    constexpr size_t most_scans = 100;  // a vectorised scan for each bar beats a search for each value up to here
    if (bars_.size() > most_scans) {
      for (const float value : values) {
        if (value >= bars_.back()) ++ahead_[std::ranges::lower_bound(bars_, value, std::greater()) - bars_.begin()];
      }
      return;
    }
    int64_t before = 0;
    for (size_t i = 0; i < bars_.size(); ++i) {
      const int64_t reached = largest < bars_[i] ? 0 : count_reaching(values.data(), values.size(), bars_[i]);
      ahead_[i] += reached - std::exchange(before, reached);
    }
  }

  /// Counts irrelevant items that come before all the relevant ones.
  void add_leading(int64_t count) { ahead_[0] += count; }

  Ranking ranking() const;

 private:
  std::vector<float> bars_;     // the right answers' similarities, falling
  std::vector<int64_t> ahead_;  // the wrong answers that reach each bar and not the one before
  std::vector<int64_t> left_out_;
  Podium right_;
  Podium wrong_;
};

Ranking RankCounter::ranking() const {
  Podium all = wrong_;
  for (size_t i = 0; i < std::min(bars_.size(), right_.leaders().size()); ++i)
    all.offer(bars_[i], right_.leaders()[i].item, true);
  Ranking ranking{.rank = ahead_[0] + 1, .similarity = bars_[0], .leaders = all.leaders()};
  size_t step = 0;
  const auto count = static_cast<double>(bars_.size());
  double found = 0;
  double place = 0;  // from 0
  for (const int64_t skipped : ahead_) {
    place += static_cast<double>(skipped);
    const double before = place == 0 ? 1 : found / place;
    const double after = ++found / ++place;
    ranking.average_precision += (before + after) / 2 / count;
    ranking.plain_average_precision += after / count;
    while (step < recall_steps && static_cast<double>(step + 1) * count <= found * recall_steps) {
      ranking.precision_by_recall[step++] = static_cast<float>(after);
    }
    for (size_t i = 0; i < recall_depths.size(); ++i) {
      const auto depth = static_cast<double>(recall_depths[i]);
      if (place <= depth) ranking.precision[i] = static_cast<float>(found == count ? after : found / depth);
    }
  }
  return ranking;
}

Ranking rank_in_place(std::span<float> similarities, const Answers& answers) {
  if (answers.right.empty()) return {};
  answers.replace_similarities(similarities.data());
  std::vector<float> right(answers.right.size());
  std::ranges::transform(answers.right, right.begin(), [&](int64_t item) { return similarities[item]; });
  RankCounter counter(answers, right);
  counter.add(0, similarities);
  return counter.ranking();
}

/// Finds the right answers' similarities first, so that the others' need never be kept. Does nothing, and returns
/// false, where there are so many right answers that this would cost more than it saves.
bool search_in_one_pass(const at::Tensor& queries, const Gallery& gallery,
                        const std::function<Answers(int64_t query)>& answers, Ranking* rankings) {
  constexpr int64_t most_right = 256;
  std::vector<std::optional<RankCounter>> counters(queries.size(0));
  for (int64_t query = 0; query < std::ssize(counters); ++query) {
    const Answers own = answers(query);
    if (std::ssize(own.right) > most_right) return false;
    if (own.right.empty()) continue;
    const at::Tensor right = own.similarities.empty() ? gallery.similarities(queries.narrow(0, query, 1), own.right)
                                                      : at::tensor(own.similarities);
    counters[query].emplace(own, std::span(right.const_data_ptr<float>(), own.right.size()));
  }
  gallery.for_each_chunk(queries, [&](int64_t query, int64_t first, std::span<float> similarities) {
    if (std::optional<RankCounter>& counter = counters[query]) counter->add(first, similarities);
  });
  for (const std::optional<RankCounter>& counter : counters) *rankings++ = counter ? counter->ranking() : Ranking();
  return true;
}

}  // namespace

void Ranking::worsen(const Ranking& other) {
  if (other.rank > rank) leaders = other.leaders;
  rank = std::max(rank, other.rank);
  similarity = std::min(similarity, other.similarity);
  average_precision = std::min(average_precision, other.average_precision);
  plain_average_precision = std::min(plain_average_precision, other.plain_average_precision);
  for (size_t i = 0; i < precision.size(); ++i) precision[i] = std::min(precision[i], other.precision[i]);
  for (size_t i = 0; i < recall_steps; ++i)
    precision_by_recall[i] = std::min(precision_by_recall[i], other.precision_by_recall[i]);
}

Ranking rank_answers(const float* similarities, int64_t gallery, const Answers& answers) {
  std::vector<float> copy(similarities, similarities + gallery);
  return rank_in_place(copy, answers);
}

Ranking rank_last(const Answers& answers, int64_t gallery_size) {
  if (answers.right.empty()) return {};
  RankCounter counter(answers, std::vector<float>(answers.right.size(), -1));
  counter.add_leading(gallery_size - std::ssize(answers.right) - std::ssize(answers.junk));
  return counter.ranking();
}

std::vector<Ranking> search(const at::Tensor& queries, const Gallery& gallery,
                            const std::function<Answers(int64_t query)>& answers) {
  constexpr int64_t together = 2048;
  // Only the tuned product gives a similarity the same bits in any company.
  const bool streams = !gallery.is_resident() && nn::Execution().kernels() != nullptr;
  std::vector<Ranking> rankings(queries.size(0));
  for (int64_t first = 0; first < queries.size(0); first += together) {
    const at::Tensor some = queries.slice(0, first, first + together);
    const auto of_some = [&](int64_t query) { return answers(first + query); };
    if (streams && search_in_one_pass(some, gallery, of_some, &rankings[first])) continue;
    gallery.for_each_query(some, [&](int64_t query, float* similarities) {
      rankings[first + query] = rank_in_place({similarities, static_cast<size_t>(gallery.size())}, of_some(query));
    });
  }
  return rankings;
}

}  // namespace misrank
