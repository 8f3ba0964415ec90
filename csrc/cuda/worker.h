// One warp's view of a tile, held in registers. Neighbouring lanes take neighbouring elements, so
// dense operands coalesce whatever the length of a row, and all loads are issued before any is
// used.
#pragma once

#include "cuda/warp.h"
#include "kernels/storage.h"
#include "kernels/sweep.h"

namespace sbnp {

// Out of line: it divides, and few operands need it.
static SBNP_OUTLINE int64_t nested_row_offset(const Layout& layout, const Operand& operand,
                                              int64_t row) {
  return row_offset(layout, operand, row);
}

// `Direct` is for the usual task, which `is_direct` recognises. It spends three instructions on an
// address where the general form spends dozens, and so has the registers for a larger tile.
template <class P, class T, bool Direct>
class WarpWorker {
 public:
  using V = Lane<T>;
  static constexpr int kPacks = Direct ? 4 : 2;

  // Whether each operand holds T in evenly spaced rows, and offsets within a tile fit in 32 bits.
  static bool is_direct(const Task& task) {
    const auto fits = [](const Operand& operand) {
      return !operand.data || (operand.storage == kStorageOf<T> &&
                               std::max(operand.step, operand.strides[0]) < (1 << 23));
    };
    return task.layout.ndim == 1 && std::all_of(task.inputs, task.inputs + P::kReads, fits) &&
           std::all_of(task.outputs, task.outputs + P::kWrites, fits);
  }

  // `checkpoints` is this thread's first; its next is a warp further on.
  SBNP_INLINE WarpWorker(const Task& task, const Tiling& tiling, Checkpoint<V>* checkpoints)
      : task_(task), checkpoints_(checkpoints) {
    SBNP_UNROLL
    for (int pack = 0; pack < kPacks; ++pack) {
      const unsigned index = pack * kWarp + lane_number(), steps = tiling.tile_steps;
      row_[pack] = task.layout.across ? lane_number() : index / steps;
      step_[pack] = task.layout.across ? pack : index % steps;
    }
  }

  SBNP_INLINE void begin(const Tile& tile) {
    tile_ = tile;
    first_ = tile.row * task_.layout.length + tile.k + lane_number();
    SBNP_UNROLL
    for (int i = 0; i < P::kReads; ++i) {
      const Operand& input = task_.inputs[i];
      SBNP_UNROLL
      for (int pack = 0; pack < kPacks; ++pack) in_[i][pack] = T(input.value);
      if (i == P::Kernel::kNoiseInput && input.is_noise) {
        make_noise(in_[i]);
      } else {
        for_each_element(input, false, [&](auto& element, int pack) { in_[i][pack] = T(element); });
      }
    }
  }

  SBNP_INLINE void end(const Tile&) {
    SBNP_UNROLL
    for (int i = 0; i < P::kWrites; ++i) {
      const Operand& output = task_.outputs[i];
      for_each_element(output, output.per_row,
                       [&](auto& element, int pack) { element = out_[i][pack]; });
    }
  }

  SBNP_INLINE void read(int pack, V* in) const {
    SBNP_UNROLL
    for (int i = 0; i < P::kReads; ++i) in[i] = in_[i][pack];
  }

  SBNP_INLINE void write(int pack, const V* out) {
    SBNP_UNROLL
    for (int i = 0; i < P::kWrites; ++i) out_[i][pack] = out[i].part[0];
  }

  SBNP_INLINE Place<V> place(int pack) const {
    const Layout& layout = task_.layout;
    return {T(tile_.k) + T(step_[pack]), T(layout.length - 1 - tile_.k) - T(step_[pack]),
            layout.length, layout.across, tile_.leading};
  }

  SBNP_INLINE Checkpoint<V>& checkpoint(int64_t index) { return checkpoints_[index * kWarp]; }

 private:
  template <class Use>
  SBNP_INLINE void for_each_element(const Operand& operand, bool only_last, Use use) const {
    if (!operand.data || (operand.leading_only && !tile_.leading)) return;
    const Layout& layout = task_.layout;
    const int64_t steps_left = layout.length - tile_.k;
    const int least_step = !only_last                 ? 0
                           : steps_left > tile_.steps ? tile_.steps
                                                      : tile_.steps - 1;
    const auto present = [&](int pack) {
      return row_[pack] < tile_.rows && step_[pack] < tile_.steps && step_[pack] >= least_step;
    };
    if constexpr (Direct) {
      const int row_stride = int(operand.strides[0]), step = int(operand.step);
      T* data = static_cast<T*>(operand.data) + tile_.row * row_stride + tile_.k * step;
      SBNP_UNROLL
      for (int pack = 0; pack < kPacks; ++pack) {
        if (present(pack)) use(data[row_[pack] * row_stride + step_[pack] * step], pack);
      }
    } else {
      int64_t offset[kPacks];
      SBNP_UNROLL
      for (int pack = 0; pack < kPacks; ++pack) {
        const int64_t row = tile_.row + row_[pack];
        offset[pack] = operand.is_flat
                           ? first_ + pack * kWarp
                           : (tile_.k + step_[pack]) * operand.step +
                                 (layout.ndim == 1 ? row * operand.strides[0]
                                                   : nested_row_offset(layout, operand, row));
      }
      with_elements(operand, [&](auto* data) {
        SBNP_UNROLL
        for (int pack = 0; pack < kPacks; ++pack) {
          if (present(pack)) use(data[offset[pack]], pack);
        }
      });
    }
  }

  // A thread's elements are successive words of one counter, or of that counter in two runs.
  SBNP_INLINE void make_noise(T (&noise)[kPacks]) const {
    const uint64_t key = *task_.key, index = first_;
    const int first_word = index / kNoiseCounters % 4;
    const Lane<uint32_t> counter = uint32_t(index % kNoiseCounters);
    for (int run = 0; 4 * run < first_word + kPacks; ++run) {
      Words<Lane<uint32_t>> streams[kNoiseStreams<T>];
      SBNP_UNROLL
      for (int stream = 0; stream < kNoiseStreams<T>; ++stream) {
        streams[stream] = philox(key, index / kNoiseRun + run, counter, stream);
      }
      SBNP_UNROLL
      for (int word = 0; word < 4; ++word) {
        const T value = uniform<T>(streams[0].word[word].part[0],
                                   streams[kNoiseStreams<T> - 1].word[word].part[0]);
        SBNP_UNROLL
        for (int pack = 0; pack < kPacks; ++pack) {
          if (first_word + pack == 4 * run + word) noise[pack] = value;
        }
      }
    }
  }

  const Task& task_;
  Checkpoint<V>* const checkpoints_;
  int row_[kPacks], step_[kPacks];  // of this thread's elements within any tile
  Tile tile_;
  int64_t first_;  // flat index of this thread's first element
  T in_[P::kReads][kPacks], out_[P::kWrites][kPacks];
};

}  // namespace sbnp
