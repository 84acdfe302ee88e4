#pragma once

// The left side of a product. A convolution copies no windows: each row is a list of pointers into the image.

#include "misrank/kernels/simd/epilogue.h"

namespace misrank::kernels::MISRANK_ISA {

/// A product's input as its taps read it: the operands themselves, or each item rounded to int8.
class Input {
 public:
  Input(const Product& product, int64_t threads);

  /// To be called by all the threads of a team.
  void prepare() const;

  /// Of one pixel.
  int64_t groups() const { return groups_; }

  struct Image {
    const Group* pixels;
    const Group* padding;  // a line of taps outside it
    Scale scale;           // if it is rounded
  };
  Image image(int64_t item) const {
    const Scale scale = rounded_ ? scales_.data()[item] : Scale{1, 0};
    return {data_ + item * pixels_ * groups_, padding_ + (scale.zero > 0 ? padding_size_ : 0), scale};
  }

 private:
  const Product& product_;
  bool rounded_;
  int64_t pixels_;
  int64_t groups_;
  int64_t parts_;  // of an item, for the threads to share
  int64_t padding_size_;
  Scratch<Group> padding_;  // zeros, and then the level 128
  Scratch<Group> levels_;
  Scratch<Range> ranges_;
  Scratch<Scale> scales_;
  const Group* data_;
};

/// Where one thread's block of rows reads and writes. With one tap, an int8 product's rows are rounded here, so that
/// they go no further than the thread's own cache.
class Block {
 public:
  /// Rows that meet a panel while it is in the second-level cache.
  static constexpr int64_t most_rows = 34 * tile_rows;

  Block(const Product& product, const Input& input);

  void move_to(int64_t first_row, int64_t rows);

  int64_t tiles() const { return divide_up(rows_, tile_rows); }
  /// Of a whole row, over all its taps.
  int64_t groups() const { return taps_ * groups_; }

  Tile tile(int64_t i, const Group* panel, int64_t columns) const {
    const int64_t together = joined_[i] ? product_.x.taps : 1;
    return {
        inputs_ + i * tile_rows * taps_, joined_[i] ? product_.y.taps : taps_, together * groups_, 1, panel, columns};
  }

  Placement placement(int64_t i, int64_t first_column, int64_t columns) const {
    const int64_t row = i * tile_rows;
    return {outputs_ + row, scales_ + row, smaller(tile_rows, rows_ - row), first_column, columns};
  }

 private:
  void point_at_rows(const Group* first, int64_t stride);
  void point_at_windows(int64_t first_row);

  const Product& product_;
  const Input& input_;
  int64_t taps_;
  bool rounds_;
  int64_t groups_;  // of one tap
  int64_t rows_ = 0;
  Scratch<const Group*> inputs_;  // [tiles, taps, tile_rows]
  Scratch<Group> levels_;
  bool joined_[most_rows / tile_rows];  // whether each line of a tile's taps is one run, as no row is at a side edge
  int64_t outputs_[most_rows];
  Scale scales_[most_rows];
};

}  // namespace misrank::kernels::MISRANK_ISA
