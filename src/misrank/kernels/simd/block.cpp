#include "misrank/kernels/simd/block.h"

namespace misrank::kernels::MISRANK_ISA {

Input::Input(const Product& product, int64_t threads)
    : product_(product),
      rounded_(is_int8(product) && product.y.taps * product.x.taps > 1),
      pixels_(product.y.input_size * product.x.input_size),
      groups_(product.depth / (rounded_ ? 4 : group_size)),
      parts_(product.items % threads == 0 ? 1 : threads),
      padding_size_(product.x.taps * groups_),
      padding_(2 * padding_size_),
      levels_(rounded_ ? product.items * pixels_ * groups_ : 0),
      ranges_(rounded_ ? product.items * parts_ : 0),
      scales_(rounded_ ? product.items : 0),
      data_(rounded_ ? levels_.data() : as_groups(product.input)) {
  std::memset(padding_.data(), 0, padding_size_ * sizeof(Group));
  if (rounded_) std::memset(padding_ + padding_size_, 128, padding_size_ * sizeof(Group));
}

void Input::prepare() const {
  if (!is_int8(product_) || !rounded_) return;
  const auto* values = static_cast<const Operand*>(product_.input);
  const auto start = [&](int64_t part) { return part * pixels_ / parts_ * product_.depth; };
#pragma omp for schedule(static)
  for (int64_t part = 0; part < product_.items * parts_; ++part) {
    ranges_.data()[part] = range_of(values + start(part), start(part + 1) - start(part));
  }
#pragma omp for schedule(static)
  for (int64_t part = 0; part < product_.items * parts_; ++part) {
    const Range* parts = ranges_ + part / parts_ * parts_;
    Range whole{0, false};
    for (int64_t i = 0; i < parts_; ++i) {
      if (parts[i].largest > whole.largest) whole.largest = parts[i].largest;
      whole.negative |= parts[i].negative;
    }
    const Scale scale = scale_for(whole);
    if (part % parts_ == 0) scales_.data()[part / parts_] = scale;
    round_to_levels(values + start(part), start(part + 1) - start(part), scale,
                    reinterpret_cast<uint8_t*>(levels_.data()) + start(part));
  }
}

Block::Block(const Product& product, const Input& input)
    : product_(product),
      input_(input),
      taps_(product.y.taps * product.x.taps),
      rounds_(is_int8(product) && taps_ == 1),
      groups_(rounds_ ? round_up(product.depth, product.quantization.balance == nullptr ? 1 : rotation) / 4
                      : input.groups()),
      inputs_(most_rows * taps_),
      levels_(rounds_ ? most_rows * groups_ : 0) {}

void Block::move_to(int64_t first_row, int64_t rows) {
  rows_ = rows;
  const auto is_plain = [](const Axis& axis) {
    return axis.taps == 1 && axis.stride == 1 && axis.offset == 0 && axis.output_stride == 1 &&
           axis.positions == axis.input_size && axis.positions == axis.output_size;
  };
  if (is_plain(product_.y) && is_plain(product_.x)) {
    point_at_rows(input_.image(0).pixels + first_row * input_.groups(), input_.groups());
    for (int64_t row = 0, columns = product_.columns; row < rows; ++row) outputs_[row] = (first_row + row) * columns;
  } else {
    point_at_windows(first_row);
  }

  if (!is_int8(product_) || !rounds_) return;
  round_rows(inputs_.data(), rows, product_.depth, product_.quantization.balance,
             reinterpret_cast<uint8_t*>(levels_.data()), groups_ * 4, scales_);
  point_at_rows(levels_.data(), groups_);
}

// In both of these, the rows that fill the last tile repeat the last real one.
void Block::point_at_rows(const Group* first, int64_t stride) {
  const Group** inputs = inputs_.data();
  const int64_t last = rows_ - 1;
  for (int64_t row = 0, end = tiles() * tile_rows; row < end; ++row) inputs[row] = first + smaller(row, last) * stride;
  std::memset(joined_, 0, sizeof joined_);
}

void Block::point_at_windows(int64_t first_row) {
  // Copies, because the stores below could otherwise alias the fields and force reloads.
  const Axis y = product_.y;
  const Axis x = product_.x;
  const int64_t groups = input_.groups();
  const int64_t columns = product_.columns;
  const int64_t rows = rows_;
  int64_t item = first_row / (y.positions * x.positions);
  int64_t i = first_row / x.positions % y.positions;
  int64_t j = first_row % x.positions;
  Input::Image image = input_.image(item);
  for (int64_t first = 0; first < rows; first += tile_rows) {
    const bool joined = x.taps > 1 && j + tile_rows <= x.positions && j * x.stride + x.offset >= 0 &&
                        (j + tile_rows - 1) * x.stride + x.offset + x.taps <= x.input_size;
    joined_[first / tile_rows] = joined;
    const Group** tile = inputs_ + first * y.taps * x.taps;
    for (int64_t row = first; row < first + tile_rows; ++row) {
      const Group** input = tile + (row - first);
      const int64_t top = i * y.stride + y.offset;
      const int64_t left = j * x.stride + x.offset;
      for (int64_t v = top; v < top + y.taps; ++v) {
        const bool inside = v >= 0 && v < y.input_size;
        const int64_t start = v * x.input_size;
        if (joined) {
          *input = inside ? image.pixels + (start + left) * groups : image.padding;
          input += tile_rows;
          continue;
        }
        for (int64_t u = left; u < left + x.taps; ++u, input += tile_rows) {
          *input = inside && u >= 0 && u < x.input_size ? image.pixels + (start + u) * groups : image.padding;
        }
      }
      const int64_t line = item * y.output_size + i * y.output_stride + y.output_offset;
      outputs_[row] = (line * x.output_size + j * x.output_stride + x.output_offset) * columns;
      scales_[row] = image.scale;

      if (row + 1 >= rows || ++j < x.positions) continue;
      j = 0;
      if (++i < y.positions) continue;
      i = 0;
      image = input_.image(++item);
    }
  }
}

}  // namespace misrank::kernels::MISRANK_ISA
