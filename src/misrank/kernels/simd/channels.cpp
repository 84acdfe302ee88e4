#include "misrank/kernels/simd/entries.h"
#include "misrank/kernels/simd/vector.h"

namespace misrank::kernels::MISRANK_ISA {
namespace {

Floats load_at(const void* operands, int64_t at) { return load(static_cast<const Operand*>(operands) + at); }

Floats gated_first(const ChannelPair& pair, int64_t at) {
  const Floats value = load_at(pair.first, at);
  return pair.gate == nullptr ? value : masked(value, positive(load_at(pair.gate, at)));
}

}  // namespace

void rectify(const Rectifier& rectifier, const void* input, void* output) {
  const Rectifier r = rectifier;
#pragma omp parallel for firstprivate(r, input, output)
  for (int64_t row = 0; row < r.rows; ++row) {
    for (int64_t channel = 0; channel < r.channels; channel += lanes) {
      const uint64_t at = row * r.channels + channel;
      const Floats value =
          load_at(input, row * r.stride + channel) * load(r.scales + channel) + load(r.shifts + channel);
      if (r.passed != nullptr) static_cast<LaneMask*>(r.passed)[at / lanes] = positive(value);
      store(static_cast<Operand*>(output) + at, larger(value, Floats{}));
    }
  }
}

void rectify_backward(const Rectifier& rectifier, const void* gradient, void* input_gradient) {
  const Rectifier r = rectifier;
#pragma omp parallel for firstprivate(r, gradient, input_gradient)
  for (int64_t row = 0; row < r.rows; ++row) {
    Operand* sums = static_cast<Operand*>(input_gradient) + row * r.stride;
    for (int64_t channel = 0; channel < r.channels; channel += lanes) {
      const int64_t at = row * r.channels + channel;
      const Floats share = masked(load_at(gradient, at), static_cast<const LaneMask*>(r.passed)[at / lanes]);
      store(sums + channel, load(sums + channel) + share * load(r.scales + channel));
    }
  }
}

void sum_channels(const ChannelPair& pair, float* sums) {
  const int64_t channels = pair.channels;
#pragma omp parallel for firstprivate(pair)
  for (int64_t block = 0; block < divide_up(pair.rows, ChannelPair::block_rows); ++block) {
    float* plain = sums + 2 * block * channels;
    float* products = plain + channels;
    std::memset(plain, 0, 2 * channels * sizeof(float));
    for (int64_t row = block * ChannelPair::block_rows; row < smaller((block + 1) * ChannelPair::block_rows, pair.rows);
         ++row) {
      for (int64_t channel = 0; channel < channels; channel += lanes) {
        const Floats first = gated_first(pair, row * channels + channel);
        store(plain + channel, load(plain + channel) + first);
        store(products + channel, load(products + channel) + first * load_at(pair.second, row * channels + channel));
      }
    }
  }
}

void mix_channels(const ChannelPair& pair, const float* factors, bool relu, void* output, void* gated) {
  const int64_t channels = pair.channels;
#pragma omp parallel for firstprivate(pair)
  for (int64_t row = 0; row < pair.rows; ++row) {
    for (int64_t channel = 0; channel < channels; channel += lanes) {
      const int64_t at = row * channels + channel;
      const Floats first = gated_first(pair, at);
      Floats value = first * load(factors + channel) + load(factors + 2 * channels + channel);
      if (pair.second != nullptr) value += load_at(pair.second, at) * load(factors + channels + channel);
      store(static_cast<Operand*>(output) + at, relu ? larger(value, Floats{}) : value);
      if (gated != nullptr) store(static_cast<Operand*>(gated) + at, first);
    }
  }
}

}  // namespace misrank::kernels::MISRANK_ISA
