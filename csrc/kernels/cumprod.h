// Cumulative products in double, as torch's are on the CPU, where only the result can overflow.
#pragma once

#include "kernels/kernel.h"

namespace sbnp {

// Both ways, backward gives d_k = x_1 ... x_{k-1} (g_k + T_{k+1}), where T_k = x_k (g_k + T_{k+1}).
template <class V>
struct Products : Scanning {
  static constexpr bool kInDouble = true;
  struct In {
    V x;
  };
  struct Out {
    V product;
  };
};

// With the exponent apart, for rows whose partial products may leave the range of a double.
template <class V>
struct WideCumprod : Products<V> {
  using In = typename Products<V>::In;
  using Out = typename Products<V>::Out;
  template <class W>
  using Scan = WideProduct<W>;
  template <class W>
  using Outward = WideProduct<W>;
  template <class W>
  using Inward = WideAffine<W>;

  static SBNP_INLINE Out forward(const Options&, const In& in, auto& row) {
    return {narrow(row.scan(WideProduct<V>::of(split(in.x))).inclusive.value())};
  }

  static SBNP_INLINE Wide<V> prepare(const Options&, const In& in, const Out&, auto& row) {
    return row.outward(WideProduct<V>::of(split(in.x))).exclusive.value();
  }

  static SBNP_INLINE In backward(const Options&, Wide<V> earlier, const In& in, const Out& g,
                                 auto& row) {
    const Wide<V> x = split(in.x), own = split(g.product);
    const Wide<V> later = row.inward(WideAffine<V>::of(x, x * own)).exclusive.value();
    return {narrow(earlier * renormalised(own + later))};
  }
};

// Products only shrink between factors above 1. So plain arithmetic is right if they are within
// 2^±300 on both sides of each such factor: no run of factors then overflows, or underflows and
// grows again.
template <class V, Flags>
struct Cumprod : Products<V> {
  using In = typename Products<V>::In;
  using Out = typename Products<V>::Out;
  using Careful = WideCumprod<V>;
  template <class W>
  using Scan = Product<W>;
  template <class W>
  using Outward = Product<W>;
  template <class W>
  using Inward = Affine<W>;

  bool has_doubts = false;

  // Each pass reads one side of its scan and infers the other, which saves a CPU its shuffles.
  SBNP_INLINE Out forward(const Options&, const In& in, auto& row) {
    const V product = row.scan({in.x}).inclusive.value();
    watch(in.x, magnitude(product) < magnitude(in.x) * 0x1p-300, product);
    return {product};
  }

  SBNP_INLINE V prepare(const Options&, const In& in, const Out&, auto& row) {
    const V earlier = row.outward({in.x}).exclusive.value();
    watch(in.x, magnitude(earlier) < 0x1p-300, earlier * in.x);
    return earlier;
  }

  SBNP_INLINE In backward(const Options&, V earlier, const In& in, const Out& g, auto& row) {
    const V sum = g.product + row.inward({in.x, in.x * g.product}).exclusive.value();
    // Only float64 cotangents are large enough for this.
    if (has_grown_ && any(magnitude(sum * in.x) > 0x1p900)) has_doubts = true;
    return {earlier * sum};
  }

 private:
  SBNP_INLINE void watch(V x, typename V::Flags is_small_before, V after) {
    if (const auto grows = magnitude(x) > 1; any(grows)) {
      has_grown_ = true;
      if (any(grows & (is_small_before | !(magnitude(after) <= 0x1p300)))) has_doubts = true;
    }
  }

  bool has_grown_ = false;
};

}  // namespace sbnp
