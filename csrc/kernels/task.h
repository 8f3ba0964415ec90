// What the operator layer hands to a backend: pointers, strides and options, and no tensor.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace sbnp {

// The latent's backward pass reads the most, and its forward pass writes the most.
constexpr int kMaxInputs = 10, kMaxOutputs = 7;

enum class Storage { kFloat32, kFloat64, kFloat16, kBFloat16 };

// Every operand is seen as `rows` × `length`. The rows come in groups, such as one for each sample.
struct Layout {
  int64_t rows, length;
  int64_t group_rows;
  int64_t leading_rows;  // those of the first sample
  bool across;           // neighbours in memory are in different rows
};

// Element k of a group's row r is at group * group_stride + r * row_stride + k * step.
struct Operand {
  void* data;    // null for an input that is `value` throughout, or for an unwanted output
  double value;  // also what lanes beyond a tile read
  Storage storage;
  bool is_noise;      // made from the task's key
  bool is_flat;       // element (row, k) is at row * length + k
  bool per_row;       // an input is the same along a row; an output is the row's last element
  bool leading_only;  // untouched beyond the leading rows
  int64_t step, row_stride, group_stride;
};

// The options that a kernel is compiled for.
using Flags = unsigned;
enum Flag : Flags { kLog = 1, kLogParams = 2, kKumaraswamyPrior = 4, kReplacesLast = 8 };

struct Options {
  Flags flags;
  uint32_t wanted;                            // a bit for each input that needs its gradient
  int terms;                                  // 0 for the converged series
  double least_positive, greatest_below_one;  // in the result's dtype
  double log_length_factorial;
};

struct Task {
  Layout layout;
  Options options;
  bool in_double, backward;
  const int64_t* key;
  int reads, writes;
  Operand inputs[kMaxInputs], outputs[kMaxOutputs];
};

// What a backend needs from torch.
struct Runtime {
  void* stream;
  std::function<void*(size_t bytes)> scratch;  // device memory that lasts for this launch
  void (*parallel_for)(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>&);
};

// Each backend defines this for every kernel below.
template <template <class, Flags> class Kernel>
void launch(const Task& task, const Runtime& runtime);

// In the groups that nvcc compiles side by side.
#define SBNP_KL_KERNELS(X) X(Kl) X(KlSlopes) X(KlOfPosterior) X(KlOfPrior) X(Latent)
#define SBNP_POINTWISE_KERNELS(X) \
  X(Sample)                       \
  X(SampleKeepingSlopes)          \
  X(SampleLog) X(SampleWithLogs) X(LogProb) X(LogProbOfPair) X(LogProbOfDraw) X(BetaTermsOfDraw)

#define SBNP_SCANNING_KERNELS(X) \
  X(Cumprod) X(Sticks) X(LogSticks) X(SticksOfPair) X(ToSimplex) X(FromSimplex)
#define SBNP_KERNELS(X) SBNP_KL_KERNELS(X) SBNP_POINTWISE_KERNELS(X) SBNP_SCANNING_KERNELS(X)

#define SBNP_DECLARE(Kernel) \
  template <class V, Flags>  \
  struct Kernel;             \
  template <>                \
  void launch<Kernel>(const Task&, const Runtime&);
SBNP_KERNELS(SBNP_DECLARE)
#undef SBNP_DECLARE

constexpr int64_t ceil_div(int64_t x, int64_t y) { return (x + y - 1) / y; }

}  // namespace sbnp
