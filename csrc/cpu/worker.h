// One CPU thread's view of a tile: in place where a tensor is dense, and through buffers otherwise.
#pragma once

#include "cpu/scan.h"
#include "cpu/transfer.h"
#include "kernels/kernel.h"
#include "kernels/storage.h"

namespace sbnp {

template <class T>
struct Packs {
  T* data;        // null for an output that is discarded
  int64_t pitch;  // 0 where every pack is the same
  SBNP_INLINE T* at(int pack) const { return data + pack * pitch; }
};

// Where a tile's packs are, as T. They may be wider once read. A sweep keeps a copy of its own,
// since the compiler would take every store to have changed the worker's.
template <class T>
struct TileView {
  Tile tile;
  int64_t length;
  const T* positions;  // of each element in its row of the tile
  Packs<const T> sources[kMaxInputs];
  Packs<T> targets[kMaxOutputs];
  const T* upcoming[kMaxInputs + kMaxOutputs];  // the next band, of each transposed operand
  int upcoming_count;

  // Transposing reads in bursts that no arithmetic overlaps, in an order that defeats the
  // processor's own prefetcher.
  template <class V>
  SBNP_INLINE void prefetch(int pack) const {
    for (int i = 0; i < upcoming_count; ++i) {
      SBNP_UNROLL
      for (int j = 0; j < V::kSize; j += 64 / sizeof(T)) {
        __builtin_prefetch(upcoming[i] + pack * V::kSize + j, 0, 2);
      }
    }
  }

  template <class V, class Reads>
  SBNP_INLINE Reads read(int pack) const {
    Reads reads;
    SBNP_UNROLL
    for (int i = 0; i < int(sizeof reads / sizeof(V)); ++i) {
      operand_of<V>(reads, i) = load<V>(sources[i].at(pack));
    }
    return reads;
  }

  template <class V, class Writes>
  SBNP_INLINE void write(int pack, const Writes& writes) const {
    SBNP_UNROLL
    for (int i = 0; i < int(sizeof writes / sizeof(V)); ++i) {
      if (targets[i].data) store(operand_of<V>(writes, i), targets[i].at(pack));
    }
  }

  template <class V, bool Across>
  SBNP_INLINE Place<V, Across> place(int pack) const {
    using Scalar = typename V::Scalar;
    const V step = Across ? V(pack) : load<V>(positions + pack * V::kSize);
    const bool within = tile.rows == 1 && (pack + 1) * V::kSize <= tile.steps;
    return {step + Scalar(tile.k), Scalar(length - 1 - tile.k) - step, length, within,
            tile.leading};
  }
};

template <class T>
class CpuWorker {
 public:
  // The worker may go past a tile, but not past element `limit`, where another's share begins.
  // It has `spare_bytes` for each pack of a tile, for the sweep's own use.
  CpuWorker(const Task& task, const Tiling& tiling, int64_t limit, int spare_bytes);

  // Only the first `reads` inputs are fetched.
  const TileView<T>& begin(const Tile& tile, int reads);
  void end();

  void* spare() const { return spare_; }

 private:
  using Part = CpuPack<T, 1>;

  void fill(T* packs, int count, T value) const;
  template <bool Gathers>
  bool transposed(const Operand& operand, const Tile& tile, T* buffer) const;
  void note_upcoming(const Operand& operand, const Tile& tile);
  Packs<T> in_place(const Operand& operand, const Tile& tile) const;
  Packs<const T> noise(const Tile& tile, T* buffer) const;
  Packs<const T> gathered(const Operand& input, const Tile& tile, T* buffer) const;
  Buffer<T> as_buffer(T* data, const Tile& tile) const;

  const Task& task_;
  const bool across_;
  const int lanes_;
  const int64_t limit_;
  TileView<T> view_{};
  int fetched_ = 0;
  T *inputs_[kMaxInputs], *outputs_[kMaxOutputs], *staging_;
  void* spare_;
};

}  // namespace sbnp
