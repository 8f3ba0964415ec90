// A warp as a pack of 32 lanes, with one scalar in each thread.
#pragma once

#include <cuda_runtime.h>

#include "math/philox.h"
#include "math/scan.h"
#include "math/series.h"

namespace sbnp {

constexpr int kWarp = 32;
constexpr unsigned kWholeWarp = 0xFFFFFFFF;

template <class T>
using Lane = Pack<T, 1, 0>;

SBNP_INLINE int lane_number() { return threadIdx.x % kWarp; }

template <class T>
struct Lanes<Lane<T>> {
  static constexpr int kCount = kWarp;

  static SBNP_INLINE Lane<T> index() { return T(lane_number()); }

  template <int Step>
  static SBNP_INLINE Lane<T> shift(Lane<T> x) {
    if constexpr (Step > 0) {
      return __shfl_up_sync(kWholeWarp, x.part[0], Step);
    } else {
      return __shfl_down_sync(kWholeWarp, x.part[0], -Step);
    }
  }

  // A thread's block is one element.
  static SBNP_INLINE Lane<T> deal(Lane<T> x) { return x; }
  static SBNP_INLINE Lane<T> collect(Lane<T> x) { return x; }

  template <int From>
  static SBNP_INLINE Lane<T> spread(Lane<T> x) {
    return __shfl_sync(kWholeWarp, x.part[0], From);
  }
};

// Threads branch on their own, and no shuffle lies behind such a branch.
SBNP_INLINE bool any(Mask<bool, 0> flags) { return flags.part[0]; }

SBNP_INLINE Product64<Lane<uint32_t>> multiply_wide(Lane<uint32_t> x, uint32_t factor) {
  const uint64_t product = uint64_t(x.part[0]) * factor;
  return {uint32_t(product >> 32), uint32_t(product)};
}

alignas(16) static __device__ const float kSeriesFloat32[SeriesTable<float>::kSize] = {
#include "series_float32.inc"
};

alignas(16) static __device__ const double kSeriesFloat64[SeriesTable<double>::kSize] = {
#include "series_float64.inc"
};

template <>
struct TableCells<Lane<float>> {
  const float* cell;

  SBNP_INLINE explicit TableCells(Lane<float> first) : cell(kSeriesFloat32 + int(first.part[0])) {}

  SBNP_INLINE void load(int index, Lane<float> (&chunk)[4]) const {
    const float4 x = __ldg(reinterpret_cast<const float4*>(cell + index));
    chunk[0] = x.x, chunk[1] = x.y, chunk[2] = x.z, chunk[3] = x.w;
  }
};

template <>
struct TableCells<Lane<double>> {
  const double* cell;

  SBNP_INLINE explicit TableCells(Lane<double> first) : cell(kSeriesFloat64 + int(first.part[0])) {}

  SBNP_INLINE void load(int index, Lane<double> (&chunk)[2]) const {
    const double2 x = __ldg(reinterpret_cast<const double2*>(cell + index));
    chunk[0] = x.x, chunk[1] = x.y;
  }
};

}  // namespace sbnp
