// As much of CUDA as the kernels use. A warp is 32 host threads that meet at a barrier for each
// shuffle, so a shuffle that some lanes skip hangs. Blocks and their warps run one after another.
#pragma once

#include <barrier>
#include <cstring>
#include <thread>
#include <vector>

#define __device__
#define __global__
#define __grid_constant__
#define __launch_bounds__(threads)

struct dim3 {
  unsigned x;
  dim3(unsigned x = 1) : x(x) {}
};
struct alignas(16) float4 {
  float x, y, z, w;
};
struct alignas(16) double2 {
  double x, y;
};

using cudaStream_t = void*;
enum cudaError_t { cudaSuccess, cudaErrorInvalidConfiguration };
inline const char* cudaGetErrorString(cudaError_t) { return "invalid configuration"; }

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  cudaStream_t stream;
};

inline thread_local dim3 threadIdx, blockIdx, gridDim;

namespace shim {

struct Warp {
  std::barrier<> meeting{32};
  double slots[2][32];  // in turn, so that one barrier serves a shuffle
};
inline thread_local Warp* warp;
inline thread_local unsigned shuffles;

inline int lane() { return threadIdx.x % 32; }

template <class T>
T exchange(T value, int source) {
  double* slots = warp->slots[shuffles++ % 2];
  slots[lane()] = value;
  warp->meeting.arrive_and_wait();
  return source < 0 || source >= 32 ? value : T(slots[source]);
}

}  // namespace shim

template <class T>
T __shfl_sync(unsigned, T value, int lane) {
  return shim::exchange(value, lane);
}
template <class T>
T __shfl_up_sync(unsigned, T value, int delta) {
  return shim::exchange(value, shim::lane() - delta);
}
template <class T>
T __shfl_down_sync(unsigned, T value, int delta) {
  return shim::exchange(value, shim::lane() + delta);
}
template <class T>
T __ldg(const T* address) {
  return *address;
}

template <class Kernel, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, Kernel kernel,
                               Arguments... arguments) {
  static_assert((sizeof(Arguments) + ...) <= 4096, "a kernel's parameters must fit in 4 KiB");
  if (config->gridDim.x == 0 || config->blockDim.x % 32) return cudaErrorInvalidConfiguration;
  shim::Warp warp;
  std::vector<std::jthread> lanes;
  for (unsigned lane = 0; lane < 32; ++lane) {
    lanes.emplace_back([&, lane] {
      shim::warp = &warp;
      gridDim = config->gridDim;
      for (blockIdx = 0; blockIdx.x < gridDim.x; ++blockIdx.x) {
        for (threadIdx = lane; threadIdx.x < config->blockDim.x; threadIdx.x += 32) {
          kernel(arguments...);
        }
      }
    });
  }
  return cudaSuccess;
}
