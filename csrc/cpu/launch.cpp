// Shares a task's units among torch's threads.
#include "cpu/table.h"
#include "cpu/worker.h"

namespace sbnp {
namespace {

// Elements times kCost that repay waking another thread.
constexpr int64_t kGrain = 32768;

template <class P, class T>
void run(const Task& task, const Runtime& runtime) {
  using Worker = CpuWorker<T>;
  constexpr bool kScans = P::Kernel::kScans;
  const Layout& layout = task.layout;
  const Tiling tiling(layout, kScans, Worker::kLanes, Worker::kPacks);
  const int64_t cost = (P::Kernel::kCost + 3 * task.options.terms) * (sizeof(T) / 4);
  const int64_t unit_size = tiling.band_rows * (kScans ? layout.length : tiling.tile_steps);
  runtime.parallel_for(
      tiling.units, kGrain / cost / unit_size + 1, [&](int64_t first, int64_t end) {
        const int64_t per_band = kScans ? 1 : tiling.tiles_per_band;
        const Tile next = tiling.tile(layout, Worker::kLanes, end / per_band, end % per_band);
        Worker worker(task, tiling, P::kReads, P::kWrites, kScans,
                      next.row * layout.length + next.k, checkpoints_per_band<P>(task, tiling));
        Sweep<P, Worker> sweep(task, tiling, worker);
        for (int64_t unit = first; unit < end; ++unit) sweep.run(unit);
      });
}

}  // namespace

SBNP_KERNELS(SBNP_DEFINE_LAUNCH)

}  // namespace sbnp
