// The order in which a CPU thread visits the packs of its tiles.
#pragma once

#include <vector>

#include "cpu/worker.h"
#include "kernels/pass.h"

#define SBNP_EACH_PACK _Pragma("GCC unroll 1")
#define SBNP_STEP \
  [ =, this ](const auto& view, int pack, const Reads& reads, Row& row) SBNP_INLINE_LAMBDA

namespace sbnp {

template <class M, Direction D>
struct ScanOf : PackScan<M, D> {};
template <class V, Direction D>
struct ScanOf<Sum<V>, D> : SteadySum<V, D> {};
template <class V, Direction D>
struct ScanOf<NoScan<V>, D> {};

// One pack's place, with the scans that are under way along its rows.
template <class Kernel, class V, bool Across>
struct PackRow {
  static constexpr Direction kOut = Kernel::kDirection;
  using Scan = typename Kernel::template Scan<V>;
  using Outward = typename Kernel::template Outward<V>;
  using Inward = typename Kernel::template Inward<V>;

  Place<V, Across> at;
  ScanOf<Scan, kOut> scanned;
  ScanOf<Sum<V>, kOut> totalled;
  ScanOf<Outward, kOut> out;
  ScanOf<Inward, Direction(-kOut)> in;

  SBNP_INLINE auto is_last() const { return at.after == 0; }
  // How many elements of the row there are from this one on.
  SBNP_INLINE V left() const { return at.after + 1; }
  SBNP_INLINE bool leading() const { return at.leading; }

  SBNP_INLINE auto scan(const Scan& x) { return scanned(x, at); }
  // The row's total, in its last element.
  SBNP_INLINE V total(V x) { return totalled({x}, at).inclusive.value(); }
  SBNP_INLINE auto outward(const Outward& x) { return out(x, at); }
  SBNP_INLINE auto inward(const Inward& x) { return in(x, at); }
};

template <class P, bool Across>
using PreparedOf = decltype(std::declval<typename P::Kernel>().prepare(
    Options{}, typename P::Given{}, typename P::Kernel::Out{},
    std::declval<PackRow<typename P::Kernel, typename P::V, Across>&>()));

// What a sweep keeps for each pack of a tile.
template <class P>
constexpr int spare_bytes() {
  int bytes = 0;
  if constexpr (P::Kernel::kScans && P::kBackward) bytes = sizeof(PreparedOf<P, true>);
  if constexpr (kHasCareful<P>) bytes = std::max(bytes, spare_bytes<CarefulPass<P>>());
  return bytes;
}

template <class P, class Worker, bool Across>
class Sweep {
 public:
  Sweep(const Options& options, const Tiling& tiling, Worker& worker)
      : options_(options), tiling_(tiling), worker_(worker) {}

  void run(int64_t first_unit, int64_t end) {
    for (int64_t unit = first_unit; unit < end; ++unit) {
      if constexpr (!Kernel::kScans) {
        map(unit);
      } else if constexpr (kHasCareful<P>) {
        kernel_ = {};
        scan(unit);
        if (kernel_.has_doubts) [[unlikely]] {
          Sweep<CarefulPass<P>, Worker, Across>(options_, tiling_, worker_).run(unit, unit + 1);
        }
      } else {
        scan(unit);
      }
    }
  }

 private:
  using Kernel = typename P::Kernel;
  using V = typename P::V;
  using Reads = typename P::Reads;
  using Row = PackRow<Kernel, V, Across>;

  SBNP_INLINE void map(int64_t unit) {
    const int64_t band = tiling_.layout.rows == 1 ? 0 : unit / tiling_.tiles_per_band;
    const auto view =
        worker_.begin(tiling_.tile(band, unit - band * tiling_.tiles_per_band), P::kReads);
    SBNP_EACH_PACK
    for (int pack = 0; pack < view.tile.packs; ++pack) {
      view.template write<V>(pack, P::map(kernel_, options_, view.template read<V, Reads>(pack)));
    }
    worker_.end();
  }

  // The band's n-th tile in the outward direction.
  SBNP_INLINE auto begin(int64_t band, int64_t n, int reads = P::kReads) {
    const int64_t index = Kernel::kDirection == kForward ? n : tiling_.tiles_per_band - 1 - n;
    return worker_.begin(tiling_.tile(band, index), reads);
  }

  // Calls step(view, pack, reads, row) for each pack in turn, with `row` in its place.
  template <int D>
  static SBNP_INLINE void walk_inline(const auto& view, Row& row, auto step) {
    SBNP_EACH_PACK
    for (int i = 0; i < view.tile.packs; ++i) {
      const int pack = D == kForward ? i : view.tile.packs - 1 - i;
      row.at = view.template place<V, Across>(pack);
      if constexpr (Across && D == Kernel::kDirection) view.template prefetch<V>(pack);
      step(view, pack, view.template read<V, Reads>(pack), row);
    }
  }

  // Inline, GCC keeps the carry in memory, and a pack of one register then waits for little else.
  template <int D>
  static SBNP_OUTLINE Row walk_apart(const auto view, const Row& start, auto step) {
    Row row = start;
    walk_inline<D>(view, row, step);
    return Row(row);
  }

  template <int D>
  static SBNP_INLINE void walk(const auto& view, Row& row, auto step) {
    if constexpr (V::kParts == 1) {
      row = walk_apart<D>(view, row, step);
    } else {
      walk_inline<D>(view, row, step);
    }
  }

  SBNP_INLINE void scan(int64_t band)
    requires(!P::kBackward)
  {
    Row row;
    for (int64_t n = 0; n < tiling_.tiles_per_band; ++n) {
      const auto view = begin(band, n);
      walk<Kernel::kDirection>(
          view, row,
          SBNP_STEP { view.template write<V>(pack, kernel_.forward(options_, reads.in, row)); });
      worker_.end();
    }
  }

  // Goes outward to note the carry into each tile, so that forward need save none, and then inward
  // for the gradients.
  SBNP_INLINE void scan(int64_t band)
    requires P::kBackward
  {
    Row row;
    constexpr bool kCarries = !std::is_empty_v<decltype(row.out)>;
    const int64_t last = tiling_.tiles_per_band - 1;
    std::vector<decltype(row.out)> carries(kCarries ? last : 0);
    for (int64_t n = 0; kCarries && n < last; ++n) {
      carries[n] = row.out;
      walk<Kernel::kDirection>(
          begin(band, n, sizeof(typename P::Given) / sizeof(V)), row, SBNP_STEP {
            Kernel().prepare(options_, reads.in, reads.cotangent, row);  // for its carry alone
          });
    }
    auto* const prepared = static_cast<PreparedOf<P, Across>*>(worker_.spare());
    for (int64_t n = last; n >= 0; --n) {
      if (kCarries && n < last) row.out = carries[n];
      const auto view = begin(band, n);
      walk<Kernel::kDirection>(
          view, row, SBNP_STEP {
            prepared[pack] = kernel_.prepare(options_, reads.in, reads.cotangent, row);
          });
      walk<-Kernel::kDirection>(
          view, row, SBNP_STEP {
            view.template write<V>(
                pack, kernel_.backward(options_, prepared[pack], reads.in, reads.cotangent, row));
          });
      worker_.end();
    }
  }

  const Options& options_;
  const Tiling& tiling_;
  Worker& worker_;
  Kernel kernel_;
};

}  // namespace sbnp
