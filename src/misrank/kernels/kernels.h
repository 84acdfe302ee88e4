#pragma once

// The tuned CPU code. simd/ is compiled once for each instruction set, and reached through a table of functions.
//
// An "operand" is the type that a table multiplies: float or bfloat16. Sums are always float, and are taken in one
// fixed order, so a row's result does not depend on the other rows or on the number of threads. Some tables can
// also round a product's factors to 8-bit integers, whose sums are exact.

#include <cstdint>

#include "misrank/kernels/activation.h"

namespace misrank::kernels {

/// Widths, depths and channel counts must be multiples of this.
constexpr int64_t alignment = 16;

/// A balanced int8 product rotates its input in blocks of this depth, and pads it to them.
constexpr int64_t rotation = 64;

/// What happens to a product's sums on their way out, in the order of the fields. Null pointers are skipped.
/// All but `bias` have the output's shape.
struct Epilogue {
  const float* bias = nullptr;
  const void* addend = nullptr;  // of the output's type, and perhaps the output itself
  Activation activation = Activation::none;
  void* slope = nullptr;         // operands, written: the derivative of a GELU
  void* passed = nullptr;        // bits, written: where a ReLU let the value through
  const void* factor = nullptr;  // operands to multiply by
  const void* gate = nullptr;    // bits: the result is zero where these are
  void* output = nullptr;
  bool float_output = false;  // otherwise operands, as it must be after a GELU
};

/// One axis of a convolution. Position i reads the inputs from `i * stride + offset` on, one for each tap (zero outside
/// the image), and writes the output at `i * output_stride + output_offset`.
struct Axis {
  int64_t input_size = 1;
  int64_t output_size = 1;
  int64_t positions = 1;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t offset = 0;
  int64_t output_stride = 1;
  int64_t output_offset = 0;
};

/// What goes with int8 weights. The input is rounded as it is read: with a scale for each row, or for each item where a
/// product has several taps, and to 256 levels from zero where those values are not negative.
struct Quantization {
  float* scales = nullptr;  // [columns]: the value of one level; null where the weights are operands
  float* totals = nullptr;  // [columns]: the sum of the levels
  /// [depth, padded], or null; only with one tap. The input is multiplied by it and the weights are divided. Both then
  /// go through a Hadamard transform, which leaves the product as it was and spreads an outlier over its whole block.
  const float* balance = nullptr;
  bool coarse = false;  // whether the weights may lose another bit, where that is faster
};

/// A channels-last convolution. With the default axes it is a matrix product with `items` rows.
struct Product {
  const void* input = nullptr;    // operands [items, y.input_size, x.input_size, depth]
  const void* weights = nullptr;  // packed [y.taps * x.taps * depth, columns]
  int64_t items = 0;
  int64_t depth = 0;
  int64_t columns = 0;
  Axis y = {};
  Axis x = {};
  Quantization quantization = {};
  Epilogue epilogue = {};  // [items, y.output_size, x.output_size, columns]
};

/// Self-attention over sequences laid end to end.
struct Attention {
  const void* qkv = nullptr;        // operands [tokens, 3, heads, head_width]
  const int64_t* starts = nullptr;  // [sequences + 1]
  int64_t sequences = 0;
  int64_t heads = 0;
  int64_t head_width = 0;
  float scale = 1;  // of the scores. In the weights it would make the queries' gradients dwarf the others in int8
  bool causal = false;
};

/// Max pooling with stride 2, of operands [items, height, width, channels] that came through a ReLU.
struct Pooling {
  int64_t window = 0;  // 2, or 3 with a padding of 1
  int64_t items = 0;
  int64_t height = 0;
  int64_t width = 0;
  int64_t channels = 0;
  int64_t pooled_height = 0;
  int64_t pooled_width = 0;
};

/// Float images [items, channels, height, width] as operands [items, height / block, width / block, depth], rounded up,
/// in which each block x block square of pixels is stacked as channels and padded with zeros.
struct Stacking {
  int64_t items = 0;
  int64_t channels = 0;
  int64_t height = 0;
  int64_t width = 0;
  int64_t block = 1;
  int64_t depth = 0;
};

/// A scale, a shift and a ReLU on the first `channels` of operands [rows, stride].
struct Rectifier {
  int64_t rows = 0;
  int64_t stride = 0;
  int64_t channels = 0;
  const float* scales = nullptr;
  const float* shifts = nullptr;
  void* passed = nullptr;  // bits [rows, channels], written forward unless null, and read backward
};

/// Two sets of operands [rows, channels], for a batch norm in training. The first is zero where the gate is not
/// positive.
struct ChannelPair {
  const void* first = nullptr;
  const void* second = nullptr;
  const void* gate = nullptr;  // operands, or null
  int64_t rows = 0;
  int64_t channels = 0;

  static constexpr int64_t block_rows = 128;  // that are summed together
};

struct Kernels {
  const char* name;

  /// Packs weights from operands [columns, depth], or from operands [depth, columns].
  void (*pack_transposed)(const void* matrix, int64_t depth, int64_t columns, void* packed);
  void (*pack)(const void* matrix, int64_t depth, int64_t columns, void* packed);
  /// Rounds packed operands to packed int8, and writes the scales and totals. Null in a table with no int8.
  void (*quantize)(const void* packed, int64_t depth, int64_t columns, const Quantization& quantization, void* levels);
  void (*multiply)(const Product& product);

  /// Layer normalisation with no scale or shift. Writes operands, and each row's 1 / deviation.
  void (*normalize)(const float* input, int64_t rows, int64_t width, float epsilon, void* normal, float* scales);
  /// Turns `gradient` in place from the gradient of `normal` into that of the input, plus `addend`.
  void (*normalize_backward)(float* gradient, const void* normal, const float* scales, const float* addend,
                             int64_t rows, int64_t width);

  /// `mixed` is operands [tokens, heads, head_width].
  void (*attend)(const Attention& attention, void* mixed);
  void (*attend_backward)(const Attention& attention, const void* mixed_gradient, void* qkv_gradient);

  /// `winners` holds, as operands of the output's shape, which input of the window was largest. The backward
  /// pass is that of the ReLU too.
  void (*max_pool)(const Pooling& pooling, const void* input, void* output, void* winners);
  void (*max_pool_backward)(const Pooling& pooling, const void* gradient, const void* winners, void* input_gradient);

  void (*stack_pixels)(const Stacking& stacking, const float* images, void* stacked);
  void (*unstack_pixels)(const Stacking& stacking, const void* stacked, float* images);

  /// `output` and `gradient` are operands [rows, channels]. The backward pass adds to `input_gradient`.
  void (*rectify)(const Rectifier& rectifier, const void* input, void* output);
  void (*rectify_backward)(const Rectifier& rectifier, const void* gradient, void* input_gradient);

  /// Writes [blocks of rows, 2, channels]: the sums of the first, and of its product with the second.
  void (*sum_channels)(const ChannelPair& pair, float* sums);
  /// Writes operands: a * first + b * second + c for `factors` [3, channels], perhaps through a ReLU. The second may be
  /// null, and so may `gated`, which gets the first after its gate.
  void (*mix_channels)(const ChannelPair& pair, const float* factors, bool relu, void* output, void* gated);
};

/// The best tables that this CPU runs, or null. MISRANK_ISA (avx512_bf16, avx512, avx2 or none) sets a ceiling.
const Kernels* float_kernels();
const Kernels* bfloat16_kernels();
const Kernels* int8_kernels();

/// Whether the CPU has AMX, whose bfloat16 products (reached through LibTorch) outrun these vector kernels.
bool has_matrix_unit();

}  // namespace misrank::kernels
