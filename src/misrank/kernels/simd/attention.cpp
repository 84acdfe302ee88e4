// Attention, one head of one sequence at a time, in a thread's own cache. The backward pass recomputes the attention
// weights, so only the queries, keys and values are kept.

#include "misrank/kernels/simd/entries.h"
#include "misrank/kernels/simd/tile.h"

namespace misrank::kernels::MISRANK_ISA {
namespace {

/// The left side of a product: row r is the groups at `data + r * row_step`, `step` apart.
struct Left {
  const Group* data;
  int64_t row_step;
  int64_t step;
  int64_t rows;
};

Left rows_of(const Operand* matrix, int64_t stride, int64_t rows) {
  return {as_groups(matrix), stride / group_size, 1, rows};
}

/// The right side of a product, packed.
class Right {
 public:
  explicit Right(int64_t capacity) : packed_(capacity / group_size) {}

  /// From [depth, columns].
  void set(const Operand* matrix, int64_t stride, int64_t depth, int64_t columns) {
    groups_ = divide_up(depth, group_size);
    columns_ = columns;
    for (int64_t first = 0; first < columns_; first += panel_columns) {
      group_rows(matrix + first, stride, depth, width(first), packed_ + first * groups_);
    }
  }

  /// From [columns, depth].
  void set_transposed(const Operand* matrix, int64_t stride, int64_t depth, int64_t columns) {
    groups_ = depth / group_size;
    columns_ = round_up(columns, lanes);
    for (int64_t first = 0; first < columns_; first += panel_columns) {
      pack_panel_transposed(matrix + first * stride, stride, groups_, width(first), columns - first,
                            packed_ + first * groups_);
    }
  }

  /// One tile of rows times this, as [tile_rows, columns]. Rows past the end repeat the last.
  void multiply(const Left& left, int64_t first_row, float* sums) const {
    const Group* rows[tile_rows];
    for (int row = 0; row < tile_rows; ++row) {
      rows[row] = left.data + smaller(first_row + row, left.rows - 1) * left.row_step;
    }
    for (int64_t first = 0; first < columns_; first += panel_columns) {
      multiply_tile({rows, 1, groups_, left.step, packed_ + first * groups_, width(first)}, sums + first, columns_);
    }
  }

  /// All rows times this, rounded into `output`. `sums` is room for a tile.
  void multiply_into(const Left& left, float* sums, Operand* output, int64_t stride) const {
    for (int64_t first = 0; first < left.rows; first += tile_rows) {
      multiply(left, first, sums);
      for (int64_t row = 0; row < smaller(tile_rows, left.rows - first); ++row) {
        for (int64_t column = 0; column < columns_; column += lanes) {
          store(output + (first + row) * stride + column, load(sums + row * columns_ + column));
        }
      }
    }
  }

 private:
  int64_t width(int64_t first) const { return smaller(panel_columns, columns_ - first); }

  Scratch<Group> packed_;
  int64_t groups_ = 0;
  int64_t columns_ = 0;
};

/// One head of one sequence.
struct Head {
  Head(const Attention& attention, int64_t index)
      : width(attention.head_width),
        stride(attention.heads * width),
        first_token(attention.starts[index / attention.heads]),
        tokens(attention.starts[index / attention.heads + 1] - first_token),
        padded(round_up(tokens, lanes)),
        offset(first_token * stride + index % attention.heads * width),
        qkv_offset(offset + 2 * first_token * stride),
        queries(static_cast<const Operand*>(attention.qkv) + qkv_offset),
        sharpness(attention.scale),
        causal(attention.causal) {}

  const Operand* keys() const { return queries + stride; }
  const Operand* values() const { return queries + 2 * stride; }

  /// Turns a query's scores into e^(scale (score - largest)), zero where it may not look, and returns 1 / their sum.
  float exponentiate(float* scores, int64_t query) const {
    for (int64_t key = causal ? query + 1 : tokens; key < padded; ++key) scores[key] = -__builtin_inff();
    Floats largest = load(scores);
    for (int64_t key = lanes; key < padded; key += lanes) largest = larger(largest, load(scores + key));
    const float shift = largest_of(largest);
    Floats sum{};
    for (int64_t key = 0; key < padded; key += lanes) {
      const Floats weight = exp((load(scores + key) - shift) * sharpness);
      store(scores + key, weight);
      sum += weight;
    }
    return 1.0F / sum_of(sum);
  }

  int64_t width;
  int64_t stride;  // between tokens in the mixed values; three times this in qkv
  int64_t first_token;
  int64_t tokens;
  int64_t padded;  // tokens, up to whole vectors
  int64_t offset;
  int64_t qkv_offset;
  const Operand* queries;
  float sharpness;
  bool causal;
};

int64_t longest_padded(const Attention& attention) {
  int64_t longest = 0;
  for (int64_t i = 0; i < attention.sequences; ++i) {
    const int64_t tokens = attention.starts[i + 1] - attention.starts[i];
    longest = tokens > longest ? tokens : longest;
  }
  return round_up(longest, lanes);
}

}  // namespace

void attend(const Attention& attention, void* mixed) {
  const int64_t longest = longest_padded(attention);
#pragma omp parallel
  {
    Right keys(longest * attention.head_width);
    Right values(longest * attention.head_width);
    const Scratch<float> sums(tile_rows * (longest + attention.head_width));
    const Scratch<Operand> weights(tile_rows * longest);
#pragma omp for schedule(dynamic)
    for (int64_t index = 0; index < attention.sequences * attention.heads; ++index) {
      const Head head(attention, index);
      keys.set_transposed(head.keys(), 3 * head.stride, head.width, head.tokens);
      values.set(head.values(), 3 * head.stride, head.tokens, head.width);
      for (int64_t first = 0; first < head.tokens; first += tile_rows) {
        const int64_t rows = smaller(tile_rows, head.tokens - first);
        keys.multiply(rows_of(head.queries, 3 * head.stride, head.tokens), first, sums.data());
        for (int64_t row = 0; row < rows; ++row) {
          const int64_t start = row * head.padded;
          const float scale = head.exponentiate(sums + start, first + row);
          for (int64_t at = start; at < start + head.padded; at += lanes) store(weights + at, load(sums + at) * scale);
        }
        values.multiply_into(rows_of(weights.data(), head.padded, rows), sums.data(),
                             static_cast<Operand*>(mixed) + head.offset + first * head.stride, head.stride);
      }
    }
  }
}

void attend_backward(const Attention& attention, const void* mixed_gradient, void* qkv_gradient) {
  const int64_t longest = longest_padded(attention);
#pragma omp parallel
  {
    Right keys(longest * attention.head_width);
    Right values(longest * attention.head_width);
    Right factor(longest * attention.head_width);
    const Scratch<float> sums(tile_rows * (longest + attention.head_width));
    const Scratch<float> weight_gradients(tile_rows * longest);
    const Scratch<Operand> weights(longest * longest);
    const Scratch<Operand> score_gradients(longest * longest);
    const Scratch<Group> grouped(longest * longest / group_size);
#pragma omp for schedule(dynamic)
    for (int64_t index = 0; index < attention.sequences * attention.heads; ++index) {
      const Head head(attention, index);
      const Operand* incoming = static_cast<const Operand*>(mixed_gradient) + head.offset;
      keys.set_transposed(head.keys(), 3 * head.stride, head.width, head.tokens);
      values.set_transposed(head.values(), 3 * head.stride, head.width, head.tokens);
      for (int64_t first = 0; first < head.tokens; first += tile_rows) {
        keys.multiply(rows_of(head.queries, 3 * head.stride, head.tokens), first, sums.data());
        values.multiply(rows_of(incoming, head.stride, head.tokens), first, weight_gradients.data());
        for (int64_t row = 0; row < smaller(tile_rows, head.tokens - first); ++row) {
          float* exponentials = sums + row * head.padded;
          const float* gradients = weight_gradients + row * head.padded;
          const float scale = head.exponentiate(exponentials, first + row);
          Floats weighted{};
          for (int64_t key = 0; key < head.padded; key += lanes) {
            weighted += load(exponentials + key) * load(gradients + key);
          }
          const float mean = sum_of(weighted) * scale;
          for (int64_t key = 0, at = (first + row) * head.padded; key < head.padded; key += lanes, at += lanes) {
            const Floats weight = load(exponentials + key) * scale;
            store(weights + at, weight);
            store(score_gradients + at, weight * (load(gradients + key) - mean) * head.sharpness);
          }
        }
      }

      Operand* outgoing = static_cast<Operand*>(qkv_gradient) + head.qkv_offset;
      factor.set(head.keys(), 3 * head.stride, head.tokens, head.width);
      factor.multiply_into(rows_of(score_gradients.data(), head.padded, head.tokens), sums.data(), outgoing,
                           3 * head.stride);

      // A matrix whose rows are grouped can be read by columns, which gives its transpose with no further copy.
      const auto multiply_transposed = [&](const Operand* square, const Operand* right, int64_t stride, Operand* to) {
        group_rows(square, head.padded, head.tokens, head.padded, grouped.data());
        factor.set(right, stride, head.tokens, head.width);
        factor.multiply_into({grouped.data(), 1, head.padded, head.tokens}, sums.data(), to, 3 * head.stride);
      };
      multiply_transposed(score_gradients.data(), head.queries, 3 * head.stride, outgoing + head.stride);
      multiply_transposed(weights.data(), incoming, head.stride, outgoing + 2 * head.stride);
    }
  }
}

}  // namespace misrank::kernels::MISRANK_ISA
