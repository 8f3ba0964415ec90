#include "cpu/worker.h"

#include <vector>

#include "cpu/transpose.h"

namespace sbnp {
namespace {

// A thread keeps its buffers, a megabyte or so at most, since fresh pages are slow.
char* thread_memory(size_t bytes) {
  struct alignas(64) Line {
    char bytes[64];
  };
  thread_local std::vector<Line> lines;
  if (lines.size() * sizeof(Line) < bytes) lines = std::vector<Line>(ceil_div(bytes, sizeof(Line)));
  return lines.data()->bytes;
}

}  // namespace

template <class T>
CpuWorker<T>::CpuWorker(const Task& task, const Tiling& tiling, int64_t limit, int spare_bytes)
    : task_(task), across_(tiling.across), lanes_(tiling.lanes), limit_(limit) {
  // Whole lines, so that all are aligned, with room for noise to start early and end late. The
  // extra line keeps buffers from aliasing.
  constexpr int kLine = 64 / sizeof(T);
  const int size = int(ceil_div(tiling.most_packs * lanes_ + 2 * kNoiseRun, kLine) + 1) * kLine;
  const int buffers = task.reads + task.writes + 2;
  T* next = reinterpret_cast<T*>(
      thread_memory(buffers * size * sizeof(T) + tiling.most_packs * spare_bytes));
  const auto take = [&] { return std::exchange(next, next + size); };
  std::generate_n(inputs_, task.reads, take);
  std::generate_n(outputs_, task.writes, take);
  T* const positions = take();
  view_.positions = positions;
  view_.length = task.layout.length;
  staging_ = take();
  spare_ = next;
  if (across_ || !tiling.scans) return;
  // Each lane's index modulo the length, from register to register.
  const int length = tiling.tile_steps;
  const Part index = Lanes<Part>::index(), stride = T(Part::kSize % length);
  Part position = index - nearest_integer((index + 0.5) / T(length) - 0.5) * T(length);
  for (int done = 0; done < tiling.most_packs * lanes_; done += Part::kSize) {
    store(position, positions + done);
    position = position + stride;
    position = select(position >= T(length), position - T(length), position);
  }
}

template <class T>
void CpuWorker<T>::fill(T* packs, int count, T value) const {
  for (int done = 0; done < count * lanes_; done += Part::kSize) store(Part(value), packs + done);
}

// The usual way across rows, without the dozen nanoseconds of gather's or scatter's choices.
template <class T>
template <bool Gathers>
bool CpuWorker<T>::transposed(const Operand& operand, const Tile& tile, T* buffer) const {
  const Layout& layout = task_.layout;
  if (!across_ || lanes_ < Chunks<T>::kWidth || operand.step != 1 || !operand.row_stride ||
      operand.storage != kStorageOf<T> || tile.rows < lanes_ || tile.steps < Chunks<T>::kSize ||
      layout.group_rows < layout.rows) {
    return false;
  }
  T* const first = static_cast<T*>(operand.data) + tile.row * operand.row_stride + tile.k;
  transpose<Gathers>(first, operand.row_stride, buffer, lanes_, lanes_, tile.steps);
  return true;
}

// Only where the next band is nearly one run of memory.
template <class T>
void CpuWorker<T>::note_upcoming(const Operand& operand, const Tile& tile) {
  const Layout& layout = task_.layout;
  if (across_ && operand.data && operand.storage == kStorageOf<T> && operand.step == 1 &&
      operand.row_stride >= tile.steps && operand.row_stride <= tile.steps + 1 &&
      tile.row + 2 * lanes_ <= std::min(layout.group_rows, layout.leading_rows)) {
    view_.upcoming[view_.upcoming_count++] =
        static_cast<const T*>(operand.data) + (tile.row + lanes_) * operand.row_stride;
  }
}

template <class T>
auto CpuWorker<T>::in_place(const Operand& operand, const Tile& tile) const -> Packs<T> {
  const Layout& layout = task_.layout;
  T* data = static_cast<T*>(operand.data);
  if (operand.storage != kStorageOf<T> || operand.per_row) return {};
  if (across_) {
    if (operand.row_stride != 1 || tile.rows < lanes_ ||
        tile.row % layout.group_rows + lanes_ > layout.group_rows) {
      return {};
    }
    return {data + row_offset(layout, operand, tile.row) + tile.k * operand.step, operand.step};
  }
  if (operand.is_flat) {
    // The last pack may run into the next rows, which this worker will write afterwards.
    const int64_t first = tile.row * layout.length + tile.k;
    const int64_t end = (operand.leading_only ? layout.leading_rows : layout.rows) * layout.length;
    const int64_t own_end = first + tile.rows * tile.steps;
    if (first + tile.packs * lanes_ <= std::max(own_end, std::min(limit_, end))) {
      return {data + first, lanes_};
    }
  } else if (operand.step == 1 && tile.rows == 1 && tile.steps % lanes_ == 0) {
    return {data + row_offset(layout, operand, tile.row) + tile.k, lanes_};
  }
  return {};
}

template <class T>
Buffer<T> CpuWorker<T>::as_buffer(T* data, const Tile& tile) const {
  return across_ ? Buffer<T>{data, 1, lanes_, staging_} : Buffer<T>{data, tile.steps, 1, staging_};
}

// A tile with noise is one run of elements.
template <class T>
auto CpuWorker<T>::noise(const Tile& tile, T* buffer) const -> Packs<const T> {
  const int64_t first = tile.row * task_.layout.length + tile.k;
  T* const made = make_noise(*task_.key, first, tile.packs * lanes_, across_ ? staging_ : buffer);
  if (!across_) return {made, lanes_};
  const Operand rows{
      .data = made, .storage = kStorageOf<T>, .is_flat = true, .step = 1, .row_stride = tile.steps};
  const Tile whole{.rows = lanes_, .steps = tile.steps};
  gather({.rows = lanes_, .length = tile.steps, .group_rows = lanes_}, rows, whole,
         as_buffer(buffer, whole));
  return {buffer, lanes_};
}

template <class T>
auto CpuWorker<T>::gathered(const Operand& input, const Tile& tile, T* buffer) const
    -> Packs<const T> {
  Tile part = tile;
  const bool one_pack = across_ && input.step == 0;
  if (one_pack) part.steps = part.packs = 1;
  const int whole_packs = !across_ ? part.packs - 1 : part.rows < lanes_ ? 0 : part.packs;
  fill(buffer + whole_packs * lanes_, part.packs - whole_packs, T(input.value));
  gather(task_.layout, input, part, as_buffer(buffer, part));
  return {buffer, one_pack ? 0 : lanes_};
}

template <class T>
const TileView<T>& CpuWorker<T>::begin(const Tile& tile, int reads) {
  const Layout& layout = task_.layout;
  // An operand that is the same in every row then needs no second gather.
  const bool repeats = layout.group_rows == layout.rows && tile.k == view_.tile.k &&
                       tile.rows == view_.tile.rows && tile.leading == view_.tile.leading;
  view_.tile = tile;
  view_.upcoming_count = 0;
  for (int i = 0; i < task_.reads; ++i) {
    const Operand& input = task_.inputs[i];
    note_upcoming(input, tile);
    if (input.is_noise) {
      view_.sources[i] = noise(tile, inputs_[i]);
    } else if (i >= reads || !input.data || (input.leading_only && !tile.leading)) {
      fill(inputs_[i], 1, T(input.value));
      view_.sources[i] = {inputs_[i], 0};
    } else if (transposed<true>(input, tile, inputs_[i])) {
      view_.sources[i] = {inputs_[i], lanes_};
    } else if (const Packs<T> direct = in_place(input, tile); direct.data) {
      view_.sources[i] = {direct.data, direct.pitch};
    } else if (!(repeats && input.row_stride == 0 && view_.sources[i].data == inputs_[i] &&
                 i < fetched_)) {
      view_.sources[i] = gathered(input, tile, inputs_[i]);
    }
  }
  fetched_ = reads;
  for (int i = 0; i < task_.writes; ++i) {
    const Operand& output = task_.outputs[i];
    note_upcoming(output, tile);
    if (!output.data || (output.leading_only && !tile.leading)) {
      view_.targets[i] = {};
    } else if (view_.targets[i] = in_place(output, tile); !view_.targets[i].data) {
      view_.targets[i] = {outputs_[i], lanes_};
    }
  }
  return view_;
}

template <class T>
void CpuWorker<T>::end() {
  const Tile& tile = view_.tile;
  for (int i = 0; i < task_.writes; ++i) {
    if (view_.targets[i].data == outputs_[i] &&
        !transposed<false>(task_.outputs[i], tile, outputs_[i])) {
      scatter(task_.layout, as_buffer(outputs_[i], tile), tile, task_.outputs[i]);
    }
  }
}

template class CpuWorker<float>;
template class CpuWorker<double>;

}  // namespace sbnp
