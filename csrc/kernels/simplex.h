// The bijection between logits and the simplex.
#pragma once

#include "kernels/sticks.h"

namespace sbnp {

// From logits to the weights and log |det J|, which is the sum of all K + 1 log-weights.
struct ToSimplex : InLogs {
  static constexpr int kInputs = 1, kOutputs = 3, kCost = 4;

  // The offset makes zero logits give equal weights.
  template <class V>
  static SBNP_INLINE Fraction<V> sigmoid(V logit, const Place<V>& at) {
    const V z = logit - log(at.after + 1), e = exponential(-magnitude(z)).value;
    const V softplus = log1p(e), larger = 1 / (e + 1), smaller = e * larger;
    return {select(z > 0, larger, smaller),
            select(z > 0, smaller, larger),
            {at_most(z, 0) - softplus, at_most(-z, 0) - softplus}};
  }

  template <class V>
  struct Saved {
    LogFraction<V> slopes;
    Weights<V> cotangent;
  };

  template <class V, class R>
  static SBNP_INLINE void forward(const Options& options, const V* in, V* out, R& row) {
    const auto [logs, weights] = compose(options, sigmoid(in[0], row.at), row);
    emit(weights, out);
    if (!options.log) {
      // The map is onto the open simplex, and densities there divide by the weights.
      const V least = at_least(V(options.least_positive), Limits<V>::kLeastNormal);
      out[0] = at_least(out[0], least);
      out[1] = at_least(out[1], least);
    }
    out[2] = row.total(logs.own + row.only_last(logs.remainder));
  }

  template <class V, class R>
  static SBNP_INLINE Saved<V> prepare(const Options& options, const V* in, const V* g, R& row) {
    const Fraction<V> v = sigmoid(in[0], row.at);
    const Weights<V> cotangent = log_cotangent(options, v, g, row);
    return {{v.complement, -v.v}, {cotangent.own + g[2], cotangent.remainder + g[2]}};
  }

  template <class V, class R>
  static SBNP_INLINE void backward(const Options& options, const Saved<V>& saved, const V*,
                                   const V*, V* d, R& row) {
    d[0] = dot(pull_back(options, saved.cotangent, row), saved.slopes);
  }
};

// logit_k = log(weight_k (K - k + 1) / later_k), where later_k is a sum and never 1 - sum.
struct FromSimplex : Scanning {
  static constexpr int kInputs = 2, kOutputs = 1, kCost = 2;
  static constexpr Direction kDirection = kBackward;

  template <class V, class R>
  static SBNP_INLINE V later_weight(const V* in, R& row) {
    const V end = row.only_last(in[1]);
    return row.outward({in[0] + end}, row.at).exclusive.value() + end;
  }

  template <class V, class R>
  static SBNP_INLINE void forward(const Options&, const V* in, V* out, R& row) {
    const V later = later_weight(in, row);
    const V logit =
        log(in[0] * (row.at.after + 1)) - log(select(later == 0, Limits<V>::kLeastNormal, later));
    out[0] = select((in[0] >= 0) & (later >= 0), logit, Limits<V>::kNaN);
  }

  template <class V, class R>
  static SBNP_INLINE V prepare(const Options&, const V* in, const V* g, R& row) {
    const V later = later_weight(in, row);
    return select(later == 0, 0, g[0] / later);
  }

  template <class V, class R>
  static SBNP_INLINE void backward(const Options&, V through_later, const V* in, const V* g, V* d,
                                   R& row) {
    const auto earlier = row.inward({through_later}, row.at);
    d[0] = select(g[0] == 0, 0, g[0] / in[0]) - earlier.exclusive.value();
    d[1] = -earlier.inclusive.value();
  }
};

}  // namespace sbnp
