// How a task is cut into tiles that stay in the cache.
#pragma once

#include <algorithm>

#include "kernels/task.h"

namespace sbnp {

// `rows` × `steps` elements from (row, k): whole rows end to end, a piece of one long row, or,
// across rows, one pack for each step.
struct Tile {
  int64_t row, k;
  int rows, steps, packs;
  bool leading;
};

// A unit is what one thread does alone: a band of rows for a scan, and a tile otherwise.
// Bands do not straddle the end of the leading rows, nor depend on the number of threads.
struct Tiling {
  // For each operand of a tile along rows, which keeps it in the first-level cache.
  static constexpr int kAlongBytes = 4096;
  // A backward scan visits a band of several tiles twice, so tiles across rows are larger.
  static constexpr int kAcrossSteps = 128;

  const Layout& layout;
  bool scans, across;
  int lanes, band_rows, tile_steps, most_packs;
  int64_t tiles_per_band, leading_bands, units;

  Tiling(const Layout& layout, bool scans, bool across, int lanes, int element_bytes)
      : layout(layout), scans(scans), across(across), lanes(lanes) {
    const int capacity = kAlongBytes / element_bytes;
    tile_steps = int(std::min<int64_t>(
        layout.length, across ? std::max(kAcrossSteps, 2 * capacity / lanes) : capacity));
    band_rows = across ? lanes : capacity / tile_steps;
    most_packs = across ? tile_steps : capacity / lanes;
    tiles_per_band = ceil_div(layout.length, tile_steps);
    leading_bands = ceil_div(layout.leading_rows, band_rows);
    units = (leading_bands + ceil_div(layout.rows - layout.leading_rows, band_rows)) *
            (scans ? 1 : tiles_per_band);
  }

  Tile tile(int64_t band, int64_t index) const {
    const bool leading = band < leading_bands;
    const int64_t row =
        leading ? band * band_rows : layout.leading_rows + (band - leading_bands) * band_rows;
    const int64_t k = index * tile_steps;
    const int64_t rows_left = (leading ? layout.leading_rows : layout.rows) - row;
    const int rows = int(std::min<int64_t>(rows_left, band_rows));
    const int steps = int(std::min<int64_t>(layout.length - k, tile_steps));
    const int packs = across ? steps : (rows * steps + lanes - 1) / lanes;
    return {row, k, rows, steps, packs, leading};
  }
};

// Offset of a row's first element.
inline int64_t row_offset(const Layout& layout, const Operand& operand, int64_t row) {
  if (layout.group_rows == layout.rows) return row * operand.row_stride;
  return row / layout.group_rows * operand.group_stride +
         row % layout.group_rows * operand.row_stride;
}

}  // namespace sbnp
