#include "cpu/transfer.h"

#include "cpu/transpose.h"
#include "kernels/storage.h"

namespace sbnp {
namespace {

template <class T>
struct Block {
  T* data;
  int64_t outer, inner;  // strides

  Block transposed() const { return {data, inner, outer}; }
};

using Floats = CpuPack<float, 1>;
template <class From, class To>
constexpr bool kHalfToFloat = std::is_same_v<From, Half> && std::is_same_v<To, float>;

// Rows are often shorter than a register. Each is done in pieces of one fixed size, the last
// overlapping the one before, so that none needs a scalar tail.
template <int Piece, bool Fill, class From, class To>
void copy_rows(Block<From> from, Block<To> to, int rows, int count) {
  if constexpr (Piece > 1) {
    if (count < Piece) return copy_rows<Piece / 2, Fill>(from, to, rows, count);
  }
  for (int r = 0; r < rows; ++r) {
    const From* source = from.data + r * from.outer;
    To* target = to.data + r * to.outer;
    auto copy_piece = [&](int at) __attribute__((always_inline)) {
      if constexpr (Fill && Piece > 1 && std::is_floating_point_v<To>) {
        const auto piece = To(*source) - typename Register<To, Piece>::type{};
        memcpy(target + at, &piece, sizeof piece);
      } else if constexpr (!Fill && std::is_same_v<From, To>) {
        memcpy(target + at, source + at, Piece * sizeof(To));
#ifdef __F16C__
      } else if constexpr (!Fill && Piece == Floats::kSize && kHalfToFloat<From, To>) {
        typename Register<long long, Piece / 4>::type halves;
        memcpy(&halves, source + at, sizeof halves);
        store(Floats({}, SBNP_X86(cvtph_ps)(halves)), target + at);
      } else if constexpr (!Fill && Piece == Floats::kSize && kHalfToFloat<To, From>) {
        const auto halves =
            SBNP_X86(cvtps_ph)(load<Floats>(source + at).part[0], _MM_FROUND_CUR_DIRECTION);
        memcpy(static_cast<void*>(target + at), &halves, sizeof halves);
#endif
      } else {
        const From* __restrict in = source + (Fill ? 0 : at);
        To* __restrict out = target + at;
        _Pragma("GCC unroll 1") for (int i = 0; i < Piece; ++i) out[i] = To(in[Fill ? 0 : i]);
      }
    };
    copy_piece(0);
    for (int at = Piece; at < count - Piece; at += Piece) {
      copy_piece(at);
      asm("");  // or the loop becomes a call to memcpy
    }
    copy_piece(count - Piece);
  }
}

// With the step known, compilers load whole registers and pick from them.
template <int Step, class From, class To>
void pick_rows(Block<From> from, Block<To> to, int rows, int count) {
  for (int r = 0; r < rows; ++r) {
    const From* __restrict in = from.data + r * from.outer;
    To* __restrict out = to.data + r * to.outer;
    for (int64_t i = 0; i < count; ++i) out[i] = To(in[i * Step]);
  }
}

template <class From, class To>
void copy_block(Block<From> from, Block<To> to, int rows, int count) {
  constexpr int kPiece = kRegisterBytes / (std::is_same_v<From, To> ? sizeof(To) : 4);
  if (count > 1 && to.inner == 1) {
    if (from.inner == 1) return copy_rows<kPiece, false>(from, to, rows, count);
    if (from.inner == 0) return copy_rows<kRegisterBytes / sizeof(To), true>(from, to, rows, count);
    if (count >= 4 * kPiece) {
      if (from.inner == 2) return pick_rows<2>(from, to, rows, count);
      if (from.inner == 3) return pick_rows<3>(from, to, rows, count);
      if (from.inner == 4) return pick_rows<4>(from, to, rows, count);
    }
  }
  // The inner loop takes the longer side, unless the other is the contiguous one in the tensor.
  if (rows > count || (rows >= 8 && from.outer == 1 && to.inner == 1)) {
    from = from.transposed();
    to = to.transposed();
    std::swap(rows, count);
  }
  for (int r = 0; r < rows; ++r) {
    _Pragma("GCC unroll 4") for (int i = 0; i < count; ++i) {
      to.data[r * to.outer + i * to.inner] = To(from.data[r * from.outer + i * from.inner]);
    }
  }
}

// Copies between a tensor and a buffer.
template <bool Gathers, class E, class T>
void exchange(Block<E> tensor, Block<T> buffer, int rows, int count, T* staging) {
  const auto copy = [](auto tensor, auto buffer, int rows, int count) {
    if (tensor.outer == count * tensor.inner && buffer.outer == count * buffer.inner) {
      count *= std::exchange(rows, 1);
    }
    Gathers ? copy_block(tensor, buffer, rows, count) : copy_block(buffer, tensor, rows, count);
  };
  if (buffer.inner == 1 || count == 1) {
    if (count == 1) return copy(tensor.transposed(), buffer.transposed(), 1, rows);
    return copy(tensor, buffer, rows, count);
  }
  if (tensor.inner != 1 || buffer.outer != 1 || rows < Chunks<T>::kWidth ||
      count < Chunks<T>::kSize) {
    return copy(tensor.transposed(), buffer.transposed(), count, rows);
  }
  if constexpr (std::is_same_v<E, T>) {
    transpose<Gathers>(tensor.data, tensor.outer, buffer.data, buffer.inner, rows, count);
  } else {
    const Block<T> staged{staging, count, 1};
    if (Gathers) copy(tensor, staged, rows, count);
    transpose<Gathers>(staging, count, buffer.data, buffer.inner, rows, count);
    if (!Gathers) copy(tensor, staged, rows, count);
  }
}

// A block for each set of the tile's rows that are evenly spaced.
template <bool Gathers, class T>
void exchange(const Layout& layout, const Operand& operand, const Tile& tile, Buffer<T> buffer) {
  with_elements(operand, [&]<class E>(E* data) {
    // `rows` of them from the tile's row number `first`, each `gap` on from the last.
    const auto move = [&](int first, int rows, int gap, int64_t stride) {
      E* const corner =
          data + row_offset(layout, operand, tile.row + first) + tile.k * operand.step;
      exchange<Gathers>(
          Block<E>{corner, stride, operand.step},
          Block<T>{buffer.data + first * buffer.row_stride, gap * buffer.row_stride, buffer.step},
          rows, tile.steps, buffer.staging);
    };
    const int64_t group = layout.group_rows;
    if (operand.is_flat || group == layout.rows) return move(0, tile.rows, 1, operand.row_stride);
    if (group < tile.rows / group) {  // many small groups: the same row of each
      for (int first = 0; first < group; ++first) {
        move(first, int(ceil_div(tile.rows - first, group)), int(group), operand.group_stride);
      }
      return;
    }
    for (int done = 0, rows; done < tile.rows; done += rows) {
      rows = int(std::min<int64_t>(tile.rows - done, group - (tile.row + done) % group));
      move(done, rows, 1, operand.row_stride);
    }
  });
}

}  // namespace

template <class T>
void gather(const Layout& layout, const Operand& from, const Tile& tile, Buffer<T> to) {
  exchange<true>(layout, from, tile, to);
}

template <class T>
void scatter(const Layout& layout, Buffer<T> from, const Tile& tile, const Operand& to) {
  Tile part = tile;
  if (to.per_row) {
    if (tile.k + tile.steps < layout.length) return;
    from.data += (tile.steps - 1) * from.step;
    part.steps = 1;
  }
  exchange<false>(layout, to, part, from);
}

template <class T>
T* make_noise(uint64_t key, int64_t first, int count, T* buffer) {
  using W = CpuPack<uint32_t, std::min(4, 4 * kNoiseCounters / kRegisterBytes)>;
  const int skipped = int(first % kNoiseRun);
  for (int done = 0; done < skipped + count; done += kNoiseRun) {
    uint32_t bits[kNoiseStreams<T>][kNoiseRun];
    for (int stream = 0; stream < kNoiseStreams<T>; ++stream) {
      for (int offset = 0; offset < kNoiseCounters; offset += W::kSize) {
        const Words<W> words =
            philox(key, (first + done) / kNoiseRun, Lanes<W>::index() + offset, stream);
        SBNP_UNROLL
        for (int i = 0; i < 4; ++i)
          store(words.word[i], bits[stream] + i * kNoiseCounters + offset);
      }
    }
    for (int i = 0; i < kNoiseRun; ++i) {
      buffer[done + i] = uniform<T>(bits[0][i], bits[kNoiseStreams<T> - 1][i]);
    }
  }
  return buffer + skipped;
}

template void gather(const Layout&, const Operand&, const Tile&, Buffer<float>);
template void gather(const Layout&, const Operand&, const Tile&, Buffer<double>);
template void scatter(const Layout&, Buffer<float>, const Tile&, const Operand&);
template void scatter(const Layout&, Buffer<double>, const Tile&, const Operand&);
template float* make_noise(uint64_t, int64_t, int, float*);
template double* make_noise(uint64_t, int64_t, int, double*);

}  // namespace sbnp
