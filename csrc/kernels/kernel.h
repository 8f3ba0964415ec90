// What a kernel is. Its functions take arrays of packs, in the order of its operator's tensors.
//
// A Pointwise kernel has
//   forward(options, in, out)
//   backward(options, in, cotangents, gradients)
// A Scanning kernel has
//   forward(options, in, out, row)                              run in kDirection
//   prepare(options, in, cotangents, row) -> saved              likewise
//   backward(options, saved, in, cotangents, gradients, row)    run the other way
//
// K + 1 weights are two operands: the first K, and the remainder, which is one value per row.
// kCost is the rough work per element, and kNoiseInput the input that a key may stand in for.
#pragma once

#include "kernels/task.h"
#include "math/scan.h"

namespace sbnp {

struct Pointwise {
  static constexpr bool kScans = false;
  static constexpr int kNoiseInput = -1;
};

// One pack's place, with the scans that are under way along its rows.
template <class V, class Kernel>
struct Row {
  static constexpr Direction kOut = Kernel::kDirection;
  Place<V> at;
  Scan<V, Kernel::template Outward, kOut> outward;
  Scan<V, Kernel::template Inward, Direction(-kOut)> inward;
  // These two are for the forward pass only.
  SteadySum<V> log_product;
  Scan<V, Sum, kOut> sum;

  SBNP_INLINE auto is_last() const { return at.after == 0; }
  SBNP_INLINE V only_last(V x) const { return select(is_last(), x, 0); }
  // The row's total, in its last element.
  SBNP_INLINE V total(V x) { return sum({x}, at).inclusive.value(); }
};

struct Scanning {
  static constexpr bool kScans = true;
  static constexpr int kNoiseInput = -1;
  static constexpr Direction kDirection = kForward;
  template <class V>
  using Outward = Sum<V>;
  template <class V>
  using Inward = Sum<V>;
};

}  // namespace sbnp
