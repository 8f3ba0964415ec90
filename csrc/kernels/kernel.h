// What a kernel is: a struct, over a pack V and the Flags that it is compiled for.
//
// `In` and `Out` name its operands, as structs of packs in the order of its operator's tensors.
// K + 1 weights are two operands: the first K, and the remainder, which is one value per row.
// An operand named `u` is noise, for which a key may stand in.
//
// A Pointwise kernel has
//   forward(options, in) -> out
//   backward(options, in, cotangents) -> gradients, as an In
// A Scanning kernel has
//   forward(options, in, row) -> out                             may call row.scan and row.total
//   prepare(options, in, cotangents, row) -> prepared            may call row.outward
//   backward(options, prepared, in, cotangents, row) -> gradients    calls row.inward
// where each scan is called at most once, what is totalled does not depend on row.scan, and what
// goes outward does not depend on the cotangents.
//
// A kernel that keeps slopes for its backward pass returns `Results` from forward, and is given
// `Saved` in place of `in`.
#pragma once

#include "kernels/task.h"
#include "math/monoids.h"

namespace sbnp {

struct Pointwise {
  static constexpr bool kScans = false;
  static constexpr Flags kFlags = 0;          // those that it reads
  static constexpr Flags kForwardOnly = 0;    // those among them that backward does not
  static constexpr bool kMeetsHalves = true;  // often enough to compile for them
  static constexpr bool kInDouble = false;    // whatever the dtype
  static constexpr int kCost = 1;             // rough work per element
  // In a CPU's pack. Fewer wait on each other's results, and more spill.
  static constexpr int kRegisters = 4;
  // A kernel that redoes the rows for which a scanning one `has_doubts`.
  using Careful = void;
};

// In place of a scan that a kernel does without.
template <class V>
struct NoScan {};

struct Scanning : Pointwise {
  static constexpr bool kScans = true;
  // Of row.scan, row.total and row.outward. row.inward runs the other way.
  static constexpr Direction kDirection = kForward;
  template <class V>
  using Scan = Sum<V>;
  template <class V>
  using Outward = NoScan<V>;
  template <class V>
  using Inward = Sum<V>;
  static constexpr bool kTotals = false;
};

// Which inputs need their gradients, by name.
template <template <class> class Inputs>
SBNP_INLINE Inputs<bool> wanted(const Options& options) {
  bool each[sizeof(Inputs<bool>)];
  SBNP_UNROLL
  for (unsigned i = 0; i < sizeof each; ++i) each[i] = options.wanted >> i & 1;
  Inputs<bool> named;
  memcpy(&named, each, sizeof each);
  return named;
}

}  // namespace sbnp
