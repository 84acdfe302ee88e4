#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

namespace misrank {

/// A seeded stream of random numbers. Each item has its own stream, so its draws do not depend on its batch.
class Random {
 public:
  explicit Random(uint64_t seed, uint64_t stream = 0);

  /// Uniform in [0, count).
  int64_t below(int64_t count);
  double between(double low, double high);
  bool chance(double probability);
  /// `count` different numbers below `population`, in the order drawn. A larger count extends a smaller one.
  std::vector<int64_t> choose(int64_t count, int64_t population);

  at::Tensor uniform(at::IntArrayRef shape, double low, double high);
  at::Tensor normal(at::IntArrayRef shape, double deviation);
  /// -1 or +1.
  at::Tensor signs(at::IntArrayRef shape);

 private:
  uint64_t next();
  at::Generator generator();

  uint64_t state_;
};

}  // namespace misrank
