// How work is cut into tiles, and the order in which a worker (a CPU thread or a warp) visits them.
#pragma once

#include <algorithm>

#include "kernels/cumprod.h"
#include "kernels/latent.h"
#include "kernels/log_prob.h"
#include "kernels/simplex.h"

namespace sbnp {

// `rows` × `steps` elements from (row, k): whole rows end to end, a piece of one long row, or,
// across rows, one pack for each step.
struct Tile {
  int64_t row, k;
  int rows, steps, packs;
  bool leading;
};

// A unit is what one worker does alone: a band of rows for a scan, and a tile otherwise.
// Bands do not straddle the end of the leading rows, nor depend on the number of workers.
struct Tiling {
  int band_rows, tile_steps;
  int64_t tiles_per_band, leading_bands, units;

  Tiling(const Layout& layout, bool scans, int lanes, int packs) {
    const int capacity = lanes * packs;
    tile_steps = int(std::min<int64_t>(layout.length, layout.across ? packs : capacity));
    band_rows = layout.across ? lanes : capacity / tile_steps;
    tiles_per_band = ceil_div(layout.length, tile_steps);
    leading_bands = ceil_div(layout.leading_rows, band_rows);
    units = (leading_bands + ceil_div(layout.rows - layout.leading_rows, band_rows)) *
            (scans ? 1 : tiles_per_band);
  }

  static int64_t ceil_div(int64_t x, int64_t y) { return (x + y - 1) / y; }

  SBNP_INLINE Tile tile(const Layout& layout, int lanes, int64_t band, int64_t index) const {
    const bool leading = band < leading_bands;
    const int64_t row =
        leading ? band * band_rows : layout.leading_rows + (band - leading_bands) * band_rows;
    const int64_t k = index * tile_steps, steps_left = layout.length - k;
    const int64_t rows_left = (leading ? layout.leading_rows : layout.rows) - row;
    const int rows = rows_left < band_rows ? int(rows_left) : band_rows;
    const int steps = steps_left < tile_steps ? int(steps_left) : tile_steps;
    return {row,    k, rows, steps, layout.across ? steps : (rows * steps + lanes - 1) / lanes,
            leading};
  }
};

// Offset of a row's first element.
SBNP_INLINE int64_t row_offset(const Layout& layout, const Operand& operand, int64_t row) {
  int64_t offset = 0;
  for (int dim = 0; dim < layout.ndim - 1; ++dim) {
    const int64_t outer = row / layout.sizes[dim];
    offset += (row - outer * layout.sizes[dim]) * operand.strides[dim];
    row = outer;
  }
  return offset + row * operand.strides[layout.ndim - 1];
}

// A backward pass reads the inputs and then the cotangents, and writes a gradient for each input.
template <class K, bool Backward>
struct Pass {
  using Kernel = K;
  static constexpr bool kBackward = Backward;
  static constexpr int kReads = K::kInputs + (Backward ? K::kOutputs : 0);
  static constexpr int kWrites = Backward ? K::kInputs : K::kOutputs;
};

// A backward scan over a band of several tiles first walks outward to note the carry into each
// tile, so that nothing need be saved by the forward pass. Log-weights do not use that carry.
template <class P>
int64_t checkpoints_per_band(const Task& task, const Tiling& tiling) {
  return P::kBackward && P::Kernel::kScans && !task.options.log ? tiling.tiles_per_band - 1 : 0;
}

// Room for the carry of any outward scan.
template <class V>
struct Checkpoint {
  V part[2];
};

#ifdef __CUDACC__
#define SBNP_EACH_PACK SBNP_UNROLL  // a warp keeps its tile in registers
#else
#define SBNP_EACH_PACK _Pragma("GCC unroll 1")
#endif

// A worker has begin(tile), read(pack, in), place(pack), write(pack, out), end(tile), and
// checkpoint(index).
template <class P, class Worker>
class Sweep {
 public:
  SBNP_INLINE Sweep(const Task& task, const Tiling& tiling, Worker& worker)
      : layout_(task.layout), options_(task.options), tiling_(tiling), worker_(worker) {}

  SBNP_INLINE void run(int64_t unit) {
    if constexpr (!Kernel::kScans) {
      map(unit);
    } else if constexpr (P::kBackward) {
      scan_backward(unit);
    } else {
      scan_forward(unit);
    }
  }

 private:
  using Kernel = typename P::Kernel;
  using V = typename Worker::V;
  static constexpr int kPacks = Worker::kPacks, kLanes = Lanes<V>::kCount;

  SBNP_INLINE void map(int64_t unit) {
    const int64_t band = layout_.rows == 1 ? 0 : unit / tiling_.tiles_per_band;
    const Tile tile = tiling_.tile(layout_, kLanes, band, unit - band * tiling_.tiles_per_band);
    worker_.begin(tile);
    SBNP_EACH_PACK
    for (int pack = 0; pack < kPacks; ++pack) {
      if (pack >= tile.packs) break;
      V in[P::kReads], out[P::kWrites];
      worker_.read(pack, in);
      if constexpr (P::kBackward) {
        Kernel::backward(options_, in, in + Kernel::kInputs, out);
      } else {
        Kernel::forward(options_, in, out);
      }
      worker_.write(pack, out);
    }
    worker_.end(tile);
  }

  // The n-th of `count` in the outward direction.
  template <class Index>
  static SBNP_INLINE Index outward(Index n, Index count) {
    return Kernel::kDirection == kForward ? n : count - 1 - n;
  }

  SBNP_INLINE Tile begin(int64_t band, int64_t n) {
    const Tile tile = tiling_.tile(layout_, kLanes, band, outward(n, tiling_.tiles_per_band));
    worker_.begin(tile);
    return tile;
  }

  SBNP_INLINE void scan_forward(int64_t band) {
    Row<V, Kernel> row;
    for (int64_t n = 0; n < tiling_.tiles_per_band; ++n) {
      const Tile tile = begin(band, n);
      SBNP_EACH_PACK
      for (int i = 0; i < kPacks; ++i) {
        const int pack = outward(i, kPacks);
        if (pack >= tile.packs) continue;
        V in[P::kReads], out[P::kWrites];
        worker_.read(pack, in);
        row.at = worker_.place(pack);
        Kernel::forward(options_, in, out, row);
        worker_.write(pack, out);
      }
      worker_.end(tile);
    }
  }

  SBNP_INLINE void scan_backward(int64_t band) {
    Row<V, Kernel> row;
    const int64_t last = tiling_.tiles_per_band - 1;
    // Visits tiles 0, ..., last, ..., 0: outward for the carries, then inward for the gradients.
    for (int64_t visit = options_.log ? 0 : -last; visit <= last; ++visit) {
      const int64_t n = last - (visit < 0 ? -visit : visit);
      if (!options_.log && n < last) {
        Checkpoint<V>& checkpoint = worker_.checkpoint(n);
        SBNP_UNROLL
        for (int i = 0; i < int(sizeof row.outward.carry / sizeof(V)); ++i) {
          if (visit < 0) checkpoint.part[i] = row.outward.carry.part[i];
          row.outward.carry.part[i] = checkpoint.part[i];
        }
      }
      const Tile tile = begin(band, n);
      V in[P::kReads], out[P::kWrites];
      decltype(Kernel::prepare(options_, in, in, row)) saved[kPacks];
      SBNP_EACH_PACK
      for (int i = 0; i < kPacks; ++i) {
        const int pack = outward(i, kPacks);
        if (pack >= tile.packs) continue;
        worker_.read(pack, in);
        row.at = worker_.place(pack);
        saved[pack] = Kernel::prepare(options_, in, in + Kernel::kInputs, row);
      }
      if (visit < 0) continue;
      SBNP_EACH_PACK
      for (int i = kPacks - 1; i >= 0; --i) {
        const int pack = outward(i, kPacks);
        if (pack >= tile.packs) continue;
        worker_.read(pack, in);
        row.at = worker_.place(pack);
        Kernel::backward(options_, saved[pack], in, in + Kernel::kInputs, out, row);
        worker_.write(pack, out);
      }
      worker_.end(tile);
    }
  }

  const Layout& layout_;
  const Options& options_;
  const Tiling& tiling_;
  Worker& worker_;
};

// Defines launch<Kernel> for every kernel, from a backend's run<Pass, Scalar>(task, runtime).
#define SBNP_DEFINE_LAUNCH(Kernel)                                                             \
  template <>                                                                                  \
  void launch<Kernel>(const Task& task, const Runtime& runtime, bool backward) {               \
    using Forward = Pass<Kernel, false>;                                                       \
    using Backward = Pass<Kernel, true>;                                                       \
    (task.in_double ? (backward ? run<Backward, double> : run<Forward, double>)                \
                    : (backward ? run<Backward, float> : run<Forward, float>))(task, runtime); \
  }

}  // namespace sbnp
