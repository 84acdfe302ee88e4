// Matrix products and convolutions, shared out among threads as blocks of rows and panels of columns.

#include <omp.h>

#include "misrank/kernels/simd/block.h"
#include "misrank/kernels/simd/entries.h"

namespace misrank::kernels::MISRANK_ISA {
namespace {

/// How many blocks to cut the rows into, so that the threads have equal work.
int64_t count_blocks(int64_t rows, int64_t panels, int64_t threads) {
  // A thread with rows of its own rounds no input twice, but it reads all the weights, which too few rows do not repay.
  constexpr int64_t enough_rows = 8 * tile_rows;
  int64_t blocks = divide_up(rows, Block::most_rows);
  if (rows >= threads * enough_rows) return round_up(blocks, threads);
  while (blocks * panels % threads != 0 && blocks * panels < 16 * threads && blocks * tile_rows < rows) ++blocks;
  return blocks;
}

void multiply_panel(const Product& product, const Block& block, int64_t panel) {
  const int64_t panel_size = block.groups() * panel_columns;
  const int64_t first_column = panel * panel_columns;
  const int64_t columns = smaller(panel_columns, product.columns - first_column);
  const Finish finish = finish_for(product.epilogue, columns);
  const Group* weights = as_groups(product.weights) + panel * panel_size;
  // Each tile fetches its share of the next panel.
  const auto* upcoming =
      reinterpret_cast<const char*>(first_column + columns < product.columns ? weights + panel_size : product.weights);
  const int64_t share = smaller(64, divide_up(panel_columns * sizeof(Group), block.tiles()));

  alignas(64) float sums[tile_rows * panel_columns];
  for (int64_t i = 0; i < block.tiles(); ++i, upcoming += share * block.groups()) {
    const Placement placement = block.placement(i, first_column, columns);
    prefetch(product.epilogue, placement);
    Tile tile = block.tile(i, weights, columns);
    tile.upcoming = upcoming;
    tile.upcoming_step = share;
    if (is_int8(product)) {
      multiply_int8_tile(tile, product.quantization.coarse, sums, panel_columns);
    } else {
      multiply_tile(tile, sums, panel_columns);
    }
    finish(product, placement, sums);
  }
}

}  // namespace

void multiply(const Product& product) {
  const int64_t rows = product.items * product.y.positions * product.x.positions;
  if (rows == 0) return;
  const int64_t panels = divide_up(product.columns, panel_columns);
  const int64_t tiles = divide_up(rows, tile_rows);
  const Input input(product, omp_get_max_threads());

#pragma omp parallel
  {
    input.prepare();
    // Each thread takes an equal, unbroken run of (block, panel) pairs.
    const int64_t threads = omp_get_num_threads();
    const int64_t thread = omp_get_thread_num();
    const int64_t blocks = count_blocks(rows, panels, threads);
    const int64_t begin = blocks * panels * thread / threads;
    const int64_t end = blocks * panels * (thread + 1) / threads;
    Block block(product, input);
    for (int64_t task = begin; task < end; ++task) {
      if (task == begin || task % panels == 0) {
        const int64_t first_row = tiles * (task / panels) / blocks * tile_rows;
        block.move_to(first_row, smaller(tiles * (task / panels + 1) / blocks * tile_rows, rows) - first_row);
      }
      multiply_panel(product, block, task % panels);
    }
  }
}

void pack_transposed(const void* matrix, int64_t depth, int64_t columns, void* packed) {
  const int64_t groups = depth / group_size;
#pragma omp parallel for
  for (int64_t first = 0; first < columns; first += panel_columns) {
    const int64_t width = smaller(panel_columns, columns - first);
    pack_panel_transposed(static_cast<const Operand*>(matrix) + first * depth, depth, groups, width, width,
                          static_cast<Group*>(packed) + first * groups);
  }
}

void pack(const void* matrix, int64_t depth, int64_t columns, void* packed) {
#pragma omp parallel for
  for (int64_t first = 0; first < columns; first += panel_columns) {
    group_rows(static_cast<const Operand*>(matrix) + first, columns, depth, smaller(panel_columns, columns - first),
               static_cast<Group*>(packed) + first * (depth / group_size));
  }
}

}  // namespace misrank::kernels::MISRANK_ISA
