#include "misrank/base/random.h"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>

#include <numeric>

namespace misrank {

Random::Random(uint64_t seed, uint64_t stream) : state_(seed) {
  state_ = next() ^ stream;
  state_ = next();
}

// SplitMix64. The standard library's distributions differ between implementations, so they are not used.
uint64_t Random::next() {
  uint64_t mixed = state_ += 0x9e3779b97f4a7c15;
  mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9;
  mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111eb;
  return mixed ^ (mixed >> 31);
}

at::Generator Random::generator() { return at::detail::createCPUGenerator(next()); }

int64_t Random::below(int64_t count) { return static_cast<int64_t>(next() % static_cast<uint64_t>(count)); }

double Random::between(double low, double high) {
  return low + static_cast<double>(next() >> 11) * 0x1p-53 * (high - low);
}

bool Random::chance(double probability) { return between(0, 1) < probability; }

std::vector<int64_t> Random::choose(int64_t count, int64_t population) {
  std::vector<int64_t> order(population);
  std::iota(order.begin(), order.end(), 0);
  for (int64_t i = 0; i < count; ++i) std::swap(order[i], order[i + below(population - i)]);
  return {order.begin(), order.begin() + count};
}

at::Tensor Random::uniform(at::IntArrayRef shape, double low, double high) {
  return at::empty(shape).uniform_(low, high, generator());
}

at::Tensor Random::normal(at::IntArrayRef shape, double deviation) {
  return at::empty(shape).normal_(0, deviation, generator());
}

at::Tensor Random::signs(at::IntArrayRef shape) { return at::empty(shape).random_(2, generator()).mul_(2).sub_(1); }

}  // namespace misrank
