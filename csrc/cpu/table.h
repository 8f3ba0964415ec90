// Reads each lane's cell of the series table by 16-byte loads and transposes, which takes a third
// of the time of gather instructions.
#pragma once

#include "cpu/simd.h"

namespace sbnp {

extern const float kSeriesFloat32[SeriesTable<float>::kSize];
extern const double kSeriesFloat64[SeriesTable<double>::kSize];

template <class T, int Width, int... I>
struct TableCells<Pack<T, Width, I...>> {
  using V = Pack<T, Width, I...>;
  using Part = typename V::Part;
  static constexpr int kChunk = SeriesTable<T>::kChunk;

  SBNP_INLINE explicit TableCells(V first) {
    using Offsets = typename Register<uint32_t, Width>::type;
    using Signed = typename Register<int32_t, Width>::type;
    const Offsets parts[] = {Offsets(__builtin_convertvector(first.part[I], Signed))...};
    memcpy(offsets_, parts, sizeof parts);
  }

  SBNP_INLINE void load(int index, V (&chunk)[kChunk]) {
    const T* table;
    if constexpr (V::kDouble) {
      table = kSeriesFloat64 + index;
    } else {
      table = kSeriesFloat32 + index;
    }
    // Reading them afresh is cheaper than the extracts and spills that compilers would choose.
    asm("" : "+m"(offsets_));
    (transpose<I>(table, chunk), ...);
  }

 private:
  // The chunks of lanes offsets[0], offsets[kChunk], ..., side by side.
  static SBNP_INLINE Part stack(const T* table, const uint32_t* offsets) {
    auto chunk = [&](int n) {
      typename Register<float, 4>::type x;
      memcpy(&x, table + offsets[n * kChunk], sizeof x);
      return x;
    };
#if defined(__AVX512F__)
    __m512 x = _mm512_broadcast_f32x4(chunk(0));
    x = _mm512_mask_broadcast_f32x4(x, 0x00F0, chunk(1));
    x = _mm512_mask_broadcast_f32x4(x, 0x0F00, chunk(2));
    return Part(_mm512_mask_broadcast_f32x4(x, 0xF000, chunk(3)));
#elif defined(__AVX2__)
    return Part(_mm256_set_m128(chunk(1), chunk(0)));
#else
    return Part(chunk(0));
#endif
  }

  // Interleaves the low or the high halves of each 16 bytes of two registers.
  template <int High>
  static constexpr int zip(int j) {
    return j / kChunk * kChunk + High * kChunk / 2 + j % kChunk / 2 + j % 2 * Width;
  }

  template <int Index>
  SBNP_INLINE void transpose(const T* table, V (&chunk)[kChunk]) const {
    Part rows[kChunk];
    SBNP_UNROLL
    for (int i = 0; i < kChunk; ++i) rows[i] = stack(table, offsets_ + Index * Width + i);
    SBNP_UNROLL
    for (int round = 0; round < kChunk / 2; ++round) {
      Part zipped[kChunk];
      SBNP_UNROLL
      for (int i = 0; i < kChunk / 2; ++i) {
        zipped[2 * i] = shuffle<zip<0>>(rows[i], rows[i + kChunk / 2]);
        zipped[2 * i + 1] = shuffle<zip<1>>(rows[i], rows[i + kChunk / 2]);
      }
      SBNP_UNROLL
      for (int i = 0; i < kChunk; ++i) rows[i] = zipped[i];
    }
    SBNP_UNROLL
    for (int i = 0; i < kChunk; ++i) chunk[i].part[Index] = rows[i];
  }

  uint32_t offsets_[V::kSize];
};

}  // namespace sbnp
