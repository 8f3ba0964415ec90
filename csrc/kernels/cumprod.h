// Cumulative products in wide arithmetic, where only the result can overflow.
#pragma once

#include "kernels/kernel.h"

namespace sbnp {

struct Cumprod : Scanning {
  static constexpr int kInputs = 1, kOutputs = 1, kCost = 1;
  template <class V>
  using Outward = WideProduct<V>;
  template <class V>
  using Inward = WideAffine<V>;

  template <class V, class R>
  static SBNP_INLINE void forward(const Options&, const V* in, V* out, R& row) {
    out[0] = narrow(row.outward(WideProduct<V>::of(split(in[0])), row.at).inclusive.value());
  }

  template <class V, class R>
  static SBNP_INLINE Wide<V> prepare(const Options&, const V* in, const V*, R& row) {
    return row.outward(WideProduct<V>::of(split(in[0])), row.at).exclusive.value();
  }

  // d_k = x_1 ... x_{k-1} (g_k + T_{k+1}), where T_k = x_k (g_k + T_{k+1}).
  template <class V, class R>
  static SBNP_INLINE void backward(const Options&, Wide<V> earlier, const V* in, const V* g, V* d,
                                   R& row) {
    const Wide<V> x = split(in[0]), own = split(g[0]);
    const Wide<V> later = row.inward(WideAffine<V>::of(x, x * own), row.at).exclusive.value();
    d[0] = narrow(earlier * renormalised(own + later));
  }
};

}  // namespace sbnp
