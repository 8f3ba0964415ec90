// From fractions to stick weights.
#pragma once

#include "kernels/kernel.h"
#include "math/kumaraswamy.h"

namespace sbnp {

// Each element's weight and what remains after it; or the logs or cotangents of those.
template <class V>
struct Weights {
  V own, remainder;
};

// What the kernels that break sticks share.
struct Breaking : Scanning {
  template <class V>
  using Outward = Product<V>;

  // x, or `replacement` in the last element where that fraction is to be ignored.
  template <class V, class R>
  static SBNP_INLINE V unless_replaced(const Options& options, const R& row, V x, V replacement) {
    return options.last == Last::kReplace ? select(row.is_last(), replacement, x) : x;
  }

  template <class V, class R>
  static SBNP_INLINE Weights<V> weights(const Options& options, V v, V complement, R& row) {
    const auto remaining = row.outward({complement}, row.at);
    return {unless_replaced(options, row, v, V(1)) * remaining.exclusive.value(),
            remaining.inclusive.value()};
  }

  template <class V, class R>
  static SBNP_INLINE Weights<V> log_weights(const Options& options, LogFraction<V> v, R& row) {
    const auto remaining = row.log_product(v.log1m_v, row.at);
    return {unless_replaced(options, row, v.log_v, V(0)) + remaining.exclusive,
            remaining.inclusive};
  }

  template <class V>
  static SBNP_INLINE void emit(Weights<V> result, V* out) {
    out[0] = result.own;
    out[1] = result.remainder;
  }

  // The weights or their logs, as the options ask.
  template <class V, class R>
  static SBNP_INLINE void compose(const Options& options, const Fraction<V>& v, V* out, R& row) {
    if (options.log) {
      emit(log_weights(options, v.logs, row), out);
    } else {
      emit(weights(options, v.v, v.complement, row), out);
    }
  }

  // The cotangents of the log-weights, from those of what `compose` gave.
  template <class V, class R>
  static SBNP_INLINE Weights<V> log_cotangent(const Options& options, const Fraction<V>& v,
                                              const V* g, R& row) {
    if (options.log) return {g[0], g[1]};
    const Weights<V> result = weights(options, v.v, v.complement, row);
    return {chain(g[0], result.own), chain(g[1], result.remainder)};
  }

  // The cotangents of log v and log(1 - v), the second of which enters every later log-weight.
  template <class V, class R>
  static SBNP_INLINE LogFraction<V> pull_back(const Options& options, Weights<V> g, R& row) {
    const V end = row.only_last(g.remainder);
    return {unless_replaced(options, row, g.own, V(0)),
            row.inward({g.own + end}, row.at).exclusive.value() + end};
  }
};

struct Sticks : Breaking {
  static constexpr int kInputs = 1, kOutputs = 2, kCost = 1;
  template <class V>
  using Inward = Affine<V>;

  template <class V, class R>
  static SBNP_INLINE void forward(const Options& options, const V* in, V* out, R& row) {
    emit(weights(options, in[0], 1 - in[0], row), out);
  }

  template <class V, class R>
  static SBNP_INLINE V prepare(const Options&, const V* in, const V*, R& row) {
    return row.outward({1 - in[0]}, row.at).exclusive.value();
  }

  // d_k = P_k (g_k - R_{k+1}), where R_k = g_k v_k + (1 - v_k) R_{k+1} and R_{K+1} = g_{K+1}.
  // It does not go through logs, which would divide by v and 1 - v.
  template <class V, class R>
  static SBNP_INLINE void backward(const Options& options, V remaining, const V* in, const V* g,
                                   V* d, R& row) {
    const V v = unless_replaced(options, row, in[0], V(1)), end = row.only_last(g[1]);
    const V later = row.inward({1 - v, g[0] * v + (1 - v) * end}, row.at).exclusive.value() + end;
    d[0] = unless_replaced(options, row, remaining * (g[0] - later), V(0));
  }
};

// Log-weights from plain fractions.
struct LogSticks : Breaking {
  static constexpr int kInputs = 1, kOutputs = 2, kCost = 2;

  template <class V, class R>
  static SBNP_INLINE void forward(const Options& options, const V* in, V* out, R& row) {
    const V v = in_unit_interval(in[0]);
    emit(log_weights<V>(options, {log(v), log1p(-v)}, row), out);
  }

  template <class V, class R>
  static SBNP_INLINE Weights<V> prepare(const Options&, const V*, const V* g, R&) {
    return {g[0], g[1]};
  }

  template <class V, class R>
  static SBNP_INLINE void backward(const Options& options, Weights<V> saved, const V* in, const V*,
                                   V* d, R& row) {
    const V v = in_unit_interval(in[0]);
    d[0] = dot(pull_back(options, saved, row), {1 / v, -1 / (1 - v)});
  }
};

struct SticksOfPair : Breaking {
  static constexpr int kInputs = 2, kOutputs = 2, kCost = 2;

  template <class V>
  static SBNP_INLINE Fraction<V> fraction(const V* in) {
    const V log_v = at_most_zero(in[0]), log1m_v = at_most_zero(in[1]);
    return {exponential(log_v).value, exponential(log1m_v).value, {log_v, log1m_v}};
  }

  template <class V, class R>
  static SBNP_INLINE void forward(const Options& options, const V* in, V* out, R& row) {
    compose(options, fraction(in), out, row);
  }

  template <class V, class R>
  static SBNP_INLINE Weights<V> prepare(const Options& options, const V* in, const V* g, R& row) {
    return log_cotangent(options, fraction(in), g, row);
  }

  template <class V, class R>
  static SBNP_INLINE void backward(const Options& options, Weights<V> saved, const V*, const V*,
                                   V* d, R& row) {
    const LogFraction<V> cotangent = pull_back(options, saved, row);
    d[0] = cotangent.log_v;
    d[1] = cotangent.log1m_v;
  }
};

}  // namespace sbnp
