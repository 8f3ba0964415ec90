// What the operator layer hands to a backend: pointers, strides and options, and no tensor.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace sbnp {

// As many as torch's own CUDA kernels take, after merging those that can be merged.
constexpr int kMaxDims = 25;
constexpr int kMaxInputs = 8, kMaxOutputs = 5;

enum class Storage : int8_t { kFloat32, kFloat64, kFloat16, kBFloat16 };
template <class T>
constexpr Storage kStorageOf = sizeof(T) == 8 ? Storage::kFloat64 : Storage::kFloat32;

enum class Last : int8_t { kAppend, kReplace, kNone };

// Every operand is seen as `rows` × `length`. Rows count through `sizes`, innermost first.
struct Layout {
  int64_t rows, length;
  int64_t leading_rows;  // those of the first sample
  bool across;           // neighbours in memory are in different rows
  int ndim;
  int64_t sizes[kMaxDims];
};

struct Operand {
  void* data;    // null for an input that is `value` throughout, or for an unwanted output
  double value;  // also what lanes beyond a tile read
  Storage storage;
  bool is_noise;      // made from the task's key
  bool is_flat;       // element (row, k) is at row * length + k
  bool per_row;       // an input is the same along a row; an output is the row's last element
  bool leading_only;  // untouched beyond the leading rows
  int64_t step;       // stride along a row
  int64_t strides[kMaxDims];
};

struct Options {
  int64_t terms;  // 0 for the converged series
  Last last;
  bool log, log_params, kumaraswamy_prior;
  uint32_t wanted;  // in a backward pass, a bit for each input that needs its gradient
  double least_positive, greatest_below_one;  // in the result's dtype
};

struct Task {
  Layout layout;
  Options options;
  bool in_double;
  const int64_t* key;
  Operand inputs[kMaxInputs], outputs[kMaxOutputs];
};

// What a backend needs from torch.
struct Runtime {
  void* stream;
  std::function<void*(size_t bytes)> scratch;  // device memory that lasts for this launch
  void (*parallel_for)(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>&);
};

// Each backend defines this for every kernel of SBNP_KERNELS.
template <class Kernel>
void launch(const Task& task, const Runtime& runtime, bool backward);

#define SBNP_KERNELS(X) \
  X(Sample)             \
  X(SampleLog)          \
  X(LogProb)            \
  X(LogProbOfPair)      \
  X(Kl)                 \
  X(Cumprod)            \
  X(Sticks)             \
  X(LogSticks)          \
  X(SticksOfPair)       \
  X(Latent)             \
  X(ToSimplex)          \
  X(FromSimplex)

#define SBNP_DECLARE(Kernel) struct Kernel;
SBNP_KERNELS(SBNP_DECLARE)
#undef SBNP_DECLARE

}  // namespace sbnp
