// The bijection between logits and the simplex.
#pragma once

#include "kernels/sticks.h"

namespace sbnp {

// From logits to the weights and log |det J|, which is the sum of all K + 1 log-weights.
struct ToSimplex : Breaking {
  static constexpr int kInputs = 1, kOutputs = 3, kCost = 4;

  // v = e^logit / (e^logit + sticks left), so that zero logits give equal weights.
  template <class V>
  static SBNP_INLINE Fraction<V> sigmoid(V logit, const Place<V>& at) {
    const V left = at.after + 1, e = exponential(-magnitude(logit)).value;
    const V own = select(logit > 0, 1, e), rest = select(logit > 0, e * left, left);
    const V inverse = 1 / (own + rest), v = own * inverse, complement = rest * inverse;
    // Beyond ±60 the smaller of the two may underflow, but its log is linear in the logit.
    constexpr double kFar = 60, kFloor = 8.75651076269652033849e-27;
    const V high = at_least(logit - kFar, 0), low = at_most(logit + kFar, 0);
    return {v,
            complement,
            {log_given(at_least(v, inverse * kFloor), -complement) + low,
             log_given(at_least(complement, left * inverse * kFloor), -v) - high}};
  }

  template <class V>
  struct Saved {
    LogFraction<V> slopes;
    Weights<V> cotangent;
  };

  template <class V, class R>
  static SBNP_INLINE void forward(const Options& options, const V* in, V* out, R& row) {
    const Fraction<V> v = sigmoid(in[0], row.at);
    const auto log_remaining = row.log_product(v.logs.log1m_v, row.at);
    const V before = log_remaining.exclusive;
    const Weights<V> logs{v.logs.log_v + before, log_remaining.inclusive};
    emit(logs, out);
    if (!options.log) {
      // From the logs: over 10,000 factors, a product drifts enough to fail torch's simplex check.
      const V remaining = exponential(before).value;
      // The map is onto the open simplex, and densities there divide by the weights.
      const V least = at_least(V(options.least_positive), Limits<V>::kLeastNormal);
      emit<V>({at_least(v.v * remaining, least), at_least(v.complement * remaining, least)}, out);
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
