// One kernel per pass: each warp takes units in turn. Nothing here waits for the device.
#include <stdexcept>
#include <string>

#include "cuda/worker.h"

namespace sbnp {
namespace {

constexpr int kWarpsPerBlock = 4;
// Enough to fill any GPU several times over. It bounds the scratch memory for checkpoints.
#ifndef SBNP_MAX_BLOCKS
#define SBNP_MAX_BLOCKS 16384
#endif
constexpr int64_t kMaxBlocks = SBNP_MAX_BLOCKS;

template <class P, class T, bool Direct>
__global__ void __launch_bounds__(kWarpsPerBlock* kWarp)
    sweep_kernel(const __grid_constant__ Task task, const __grid_constant__ Tiling tiling,
                 Checkpoint<Lane<T>>* checkpoints, int64_t checkpoints_per_warp) {
  // The shuffle tells the compiler that the lanes agree, and so on every branch of the sweep.
  const int64_t warp =
      blockIdx.x * kWarpsPerBlock + __shfl_sync(kWholeWarp, threadIdx.x / kWarp, 0);
  if (checkpoints) checkpoints += warp * checkpoints_per_warp * kWarp + lane_number();
  WarpWorker<P, T, Direct> worker(task, tiling, checkpoints);
  Sweep<P, WarpWorker<P, T, Direct>> sweep(task, tiling, worker);
  for (int64_t unit = warp; unit < tiling.units; unit += int64_t(gridDim.x) * kWarpsPerBlock) {
    sweep.run(unit);
  }
}

template <class P, class T, bool Direct>
void run_as(const Task& task, const Runtime& runtime) {
  using Saved = Checkpoint<Lane<T>>;
  const Tiling tiling(task.layout, P::Kernel::kScans, kWarp, WarpWorker<P, T, Direct>::kPacks);
  const int64_t warps = std::min(tiling.units, kMaxBlocks * kWarpsPerBlock);
  const int64_t per_warp = checkpoints_per_band<P>(task, tiling);
  void* scratch = per_warp ? runtime.scratch(warps * per_warp * kWarp * sizeof(Saved)) : nullptr;
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(unsigned(Tiling::ceil_div(warps, kWarpsPerBlock)));
  config.blockDim = dim3(kWarpsPerBlock * kWarp);
  config.stream = static_cast<cudaStream_t>(runtime.stream);
  const cudaError_t status = cudaLaunchKernelEx(&config, sweep_kernel<P, T, Direct>, task, tiling,
                                                static_cast<Saved*>(scratch), per_warp);
  if (status != cudaSuccess) {
    throw std::runtime_error(std::string("sbnp_fast could not launch a CUDA kernel: ") +
                             cudaGetErrorString(status) +
                             ". If it was built for another GPU or driver, reinstall it on this "
                             "machine, or with this GPU in TORCH_CUDA_ARCH_LIST.");
  }
}

template <class P, class T>
void run(const Task& task, const Runtime& runtime) {
  if constexpr (std::is_same_v<T, float>) {
    if (WarpWorker<P, T, true>::is_direct(task)) return run_as<P, T, true>(task, runtime);
  }
  run_as<P, T, false>(task, runtime);
}

}  // namespace

SBNP_KERNELS(SBNP_DEFINE_LAUNCH)

}  // namespace sbnp
