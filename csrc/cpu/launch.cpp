// Shares a task's units among torch's threads.
#include "cpu/sweep.h"
#include "cpu/table.h"

namespace sbnp {
namespace {

constexpr int kNarrowWidth = std::min(4, kRegisterBytes / 8);
using NarrowPack = PackOf<double, kNarrowWidth, 4 / kNarrowWidth>;

// Elements times kCost that repay waking another thread.
constexpr int64_t kGrain = 32768;

// Rows side by side need no scan within a pack, which repays transposing them, if they fill the
// lanes. Rows longer than a tile repay it only if they are many, and their noise is not one run.
template <class P>
bool goes_across(const Layout& layout) {
  constexpr int kLanes = P::V::kSize;
  const auto lanes_for = [](int64_t rows) { return ceil_div(rows, kLanes) * kLanes; };
  const int64_t lanes =
      lanes_for(layout.leading_rows) + lanes_for(layout.rows - layout.leading_rows);
  const bool tiny = layout.length > 1 && layout.length < 6;  // too little for each tile
  if (layout.across)
    return !tiny || layout.group_rows % kLanes == 0 || layout.group_rows > 4 * kLanes;
  if (layout.length > Tiling::kAcrossSteps) return P::kNoise < 0 && layout.rows >= 8 * kLanes;
  return !tiny && layout.rows >= lanes * (P::Kernel::kCost == 1 ? 0.5 : 0.8);
}

// A few long rows that lie side by side would leave much of a whole pack idle.
template <class P>
bool suits_narrow_pack(const Layout& layout, const Operand& output) {
  return output.step > 1 && layout.length >= Tiling::kAcrossSteps / 2 &&
         layout.group_rows >= NarrowPack::kSize && layout.rows < P::V::kSize;
}

// Tiles are moved as Stored.
template <class P, class Stored, bool Across>
void run_pass(const Task& task, const Runtime& runtime) {
  using T = typename P::T;
  using Worker = CpuWorker<Stored>;
  constexpr bool kScans = P::Kernel::kScans;
  const Layout& layout = task.layout;
  const Tiling tiling(layout, kScans, Across, P::V::kSize, sizeof(Stored));
  const int64_t cost = (P::Kernel::kCost + int64_t{3} * task.options.terms) * (sizeof(T) / 4);
  const int64_t unit_size = tiling.band_rows * (kScans ? layout.length : tiling.tile_steps);
  runtime.parallel_for(
      tiling.units, kGrain / cost / unit_size + 1, [&](int64_t first, int64_t end) {
        const int64_t per_band = kScans ? 1 : tiling.tiles_per_band;
        const Tile next = tiling.tile(end / per_band, end % per_band);
        // Doubts must not come from beyond a tile, or they would depend on the number of threads.
        const int64_t limit = kHasCareful<P> ? 0 : next.row * layout.length + next.k;
        Worker worker(task, tiling, limit, spare_bytes<P>());
        Sweep<P, Worker, Across>(task.options, tiling, worker).run(first, end);
      });
}

template <class Variant, class Stored>
void run_stored_as(const Task& task, const Runtime& runtime) {
  using T = typename Variant::T;
  using Traits = typename Variant::Traits;
  using P = typename Variant::template On<CpuPack<T, Traits::kRegisters>>;
  // Only the cumulative product does so little that idle lanes and strided copies decide its time.
  if constexpr (Traits::kInDouble) {
    if (suits_narrow_pack<P>(task.layout, task.outputs[0])) {
      return run_pass<typename Variant::template On<NarrowPack>, Stored, true>(task, runtime);
    }
  }
  if constexpr (Traits::kScans) {
    if (goes_across<P>(task.layout)) return run_pass<P, Stored, true>(task, runtime);
  }
  run_pass<P, Stored, false>(task, runtime);
}

template <class Variant>
void run(Variant, const Task& task, const Runtime& runtime) {
  if constexpr (Variant::Traits::kInDouble) {
    if (!task.in_double) return run_stored_as<Variant, float>(task, runtime);
  }
  run_stored_as<Variant, typename Variant::T>(task, runtime);
}

}  // namespace

SBNP_KERNELS(SBNP_DEFINE_LAUNCH)

}  // namespace sbnp
