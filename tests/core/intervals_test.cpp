#include "misrank/metrics/intervals.h"

#include <gtest/gtest.h>

#include <cmath>

#include "misrank/base/random.h"

namespace misrank {
namespace {

/// The first `success_count` of `count` values are 1.
Rate estimate_binary(int64_t success_count, int64_t count, int64_t cluster_size) {
  ClusteredSample sample;
  for (int64_t i = 0; i < count; ++i) sample.add(i / cluster_size, i < success_count ? 1 : 0);
  return sample.estimate_mean();
}

/// The percentage of seeded trials in which the interval holds `expected`.
double measure_coverage(double expected, const std::function<Rate(Random&)>& run_trial) {
  constexpr int trial_count = 1000;
  int covered_count = 0;
  for (int trial = 0; trial < trial_count; ++trial) {
    Random random(trial);
    const Rate rate = run_trial(random);
    covered_count += rate.low <= expected && expected <= rate.high ? 1 : 0;
  }
  return 100.0 * covered_count / trial_count;
}

TEST(Intervals, AreWilsonsForIndependentQueriesAndForUnanimousClusters) {
  // Wilson's intervals for 25 of 50, 5 of 10 and 0 of 10.
  EXPECT_NEAR(estimate_binary(25, 50, 1).low, 36.64, 0.01);
  EXPECT_NEAR(estimate_binary(25, 50, 5).low, 23.66, 0.01);
  EXPECT_NEAR(estimate_binary(0, 50, 5).high, 27.75, 0.01);
}

TEST(Intervals, RiseSmoothlyToTheEnds) {
  for (int64_t successes = 1; successes <= 20; ++successes) {
    const Rate before = estimate_binary(successes - 1, 20, 5);
    const Rate after = estimate_binary(successes, 20, 5);
    EXPECT_GE(after.low, before.low) << successes;
    EXPECT_GE(after.high, before.high) << successes;
    EXPECT_LT(std::max(after.low - before.low, after.high - before.high), 7) << successes;
  }
}

TEST(Intervals, CoverTheRateOfClusteredQueries) {
  for (const int64_t cluster_count : {4, 20, 100}) {
    for (const double rate : {0.02, 0.2, 0.5, 0.95}) {
      for (const double correlation : {0.0, 0.4, 1.0}) {
        const double coverage = measure_coverage(100 * rate, [&](Random& random) {
          ClusteredSample sample;
          for (int64_t cluster = 0; cluster < cluster_count; ++cluster) {
            const bool shared = random.chance(rate);
            for (int64_t member = random.below(5); member >= 0; --member) {
              sample.add(cluster, (random.chance(std::sqrt(correlation)) ? shared : random.chance(rate)) ? 1 : 0);
            }
          }
          return sample.estimate_mean();
        });
        // Four clusters have few outcomes, so even Wilson's own coverage dips there.
        EXPECT_GE(coverage, cluster_count == 4 ? 87 : 92) << cluster_count << " " << rate << " " << correlation;
        if (cluster_count == 100 && rate == 0.5) {
          EXPECT_LE(coverage, 97.5) << correlation;
        }
      }
    }
  }
}

TEST(Intervals, CoverTheMeanOfSkewedValues) {
  for (const int64_t count : {10, 200}) {
    const double coverage = measure_coverage(100.0 / 21, [&](Random& random) {
      ClusteredSample sample;
      for (int64_t query = 0; query < count; ++query) sample.add(query, std::pow(random.between(0, 1), 20));
      return sample.estimate_mean();
    });
    EXPECT_GE(coverage, 93) << count;
  }
}

TEST(Intervals, CoverAPairedDifference) {
  for (const double loss_rate : {0.0, 0.01, 0.1, 0.4}) {
    constexpr double gain_rate = 0.01;
    const double coverage = measure_coverage(100 * (gain_rate - loss_rate), [&](Random& random) {
      PairedSample sample;
      for (int64_t query = 0; query < 200; ++query) {
        const double draw = random.between(0, 1);
        sample.add(query, draw < loss_rate ? 0 : 1, draw > 1 - gain_rate ? 0 : 1);
      }
      return sample.estimate_difference();
    });
    EXPECT_GE(coverage, 93) << loss_rate;
  }
}

}  // namespace
}  // namespace misrank
