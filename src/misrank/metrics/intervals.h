#pragma once

// One method for every interval in the results.

#include <cstdint>
#include <map>

namespace misrank {

/// A percentage over `of` queries, with its 95% interval. With no queries the interval is 0 to 100.
struct Rate {
  double rate = 0;
  int64_t of = 0;
  double low = 0;
  double high = 100;
};

/// Values from 0 to 1, in clusters whose members may be correlated, such as the captions of one image.
class ClusteredSample {
 public:
  void add(int64_t cluster, double value);

  /// With Wilson's interval for the effective sample size. For independent values of 0 or 1 that is their count.
  Rate estimate_mean() const;

 private:
  struct Cluster {
    double sum = 0;
    double count = 0;
  };
  std::map<int64_t, Cluster> clusters_;
};

/// Differences between two scores of the same queries.
class PairedSample {
 public:
  void add(int64_t cluster, double value, double reference) { sample_.add(cluster, (value - reference + 1) / 2); }

  /// In percentage points, from -100 to 100.
  Rate estimate_difference() const;

 private:
  ClusteredSample sample_;
};

}  // namespace misrank
