#pragma once

// The one inner loop behind every product, and the packed layout that it reads.
//
// A packed matrix [depth, columns] is a series of panels, each `panel_columns` wide (the last may be narrower) and
// stored as [depth / group_size, its columns] groups.

#include "misrank/kernels/simd/vector.h"

namespace misrank::kernels::MISRANK_ISA {

// As many sums as leave registers for one row of a panel and one broadcast.
constexpr int64_t tile_rows = 6;
constexpr int64_t panel_columns = lanes == 16 ? 64 : 16;

struct Tile {
  const Group* const* rows;  // [taps, tile_rows]: the left operand, in one run of groups for each tap
  int64_t taps;
  int64_t groups;  // in each run
  int64_t step;    // between a run's groups
  const Group* panel;
  int64_t columns;
  const void* upcoming = nullptr;  // fetched into the cache meanwhile, `upcoming_step` bytes for each group
  int64_t upcoming_step = 0;
};

/// Writes [tile_rows, tile.columns] sums, in rows `stride` apart.
void multiply_tile(const Tile& tile, float* sums, int64_t stride);
/// The same for groups of unsigned bytes on the left, and signed ones in the panel.
void multiply_int8_tile(const Tile& tile, bool coarse, float* sums, int64_t stride);

/// AVX2 multiplies bytes into 16-bit sums: one for the first two bytes of this many groups, and one for the last two.
/// Longer runs are faster, but leave the weights fewer levels. It is 0 where the sums have 32 bits at once.
constexpr int short_run(bool coarse) { return lanes == 16 ? 0 : coarse ? 4 : 1; }

/// Packs one panel from rows of `groups` groups, `stride` operands apart. Columns past `valid_columns` are zero.
void pack_panel_transposed(const Operand* matrix, int64_t stride, int64_t groups, int64_t columns,
                           int64_t valid_columns, Group* panel);
/// Groups `depth` rows, `stride` operands apart, into [depth / group_size, columns]: a panel if they are few enough.
void group_rows(const Operand* matrix, int64_t stride, int64_t depth, int64_t columns, Group* grouped);

}  // namespace misrank::kernels::MISRANK_ISA
