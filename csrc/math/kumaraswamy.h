// Kumaraswamy draws and densities, in log space.
#pragma once

#include "math/elementary.h"

namespace sbnp {

// log v and log(1 - v), or the cotangents of those two.
template <class V>
struct LogFraction {
  V log_v, log1m_v;
};

// A fraction both ways. Inlining drops whichever half goes unused.
template <class V>
struct Fraction {
  V v, complement;
  LogFraction<V> logs;
};

// Whether 1 - (1 - e^x)^c is c e^x to rounding, given x and c log(1 - e^x). The second form does
// not underflow, once in logs.
template <class V>
SBNP_INLINE auto is_first_order(V x, V log_power) {
  return (x < (V::kDouble ? -40 : -20)) & (log_power > (V::kDouble ? -1e-17 : -1e-9));
}

// The slopes of log v and log(1 - v) in log a and log b.
template <class V>
struct DrawSlopes {
  LogFraction<V> by_log_a, by_log_b;
};

template <class V>
struct Draw : Fraction<V> {
  DrawSlopes<V> slopes;
};

// v = (1 - e^ell)^(1/a), where ell = log(u) / b. Callers inline this and keep what they need.
template <class V>
SBNP_INLINE Draw<V> draw(V ell, V a) {
  const V inverse_a = reciprocal(a);
  ell = at_most(ell, -Limits<V>::kLeastNormal);
  const Exponential<V> power = exponential(ell);
  const V log_v = log_complement(power) * inverse_a;
  const Exponential<V> v = exponential(log_v);
  const auto deep = is_first_order(ell, log_v);
  const V log1m_v = select(deep, ell, 0) + log_given(select(deep, inverse_a, v.complement),
                                                     select(deep, inverse_a - 1, -v.value));
  const V odds = quotient(v.value, v.complement);
  const V descent = power.value * quotient(ell, power.complement) * inverse_a;
  return {
      {v.value, v.complement, {log_v, log1m_v}},
      {{-log_v, select(deep, -1, odds * log_v)}, {descent, -select(deep, ell, odds * descent)}}};
}

template <class V>
SBNP_INLINE V dot(LogFraction<V> cotangent, LogFraction<V> slope) {
  return chain(cotangent.log_v, slope.log_v) + chain(cotangent.log1m_v, slope.log1m_v);
}

// A point of [0, 1] as the density needs it: log x and log(1 - x^a), both 0 at the two ends.
template <class V>
struct DensityPoint {
  typename V::Flags at_zero, at_one;
  V log_x, log1m_power;
  V log1m_power_by_log_a;
};

// `Ordinary` promises that a b is a normal number, and that there is no end. It changes no result.
template <bool Ordinary = false, class V>
SBNP_INLINE V log_density(const DensityPoint<V>& at, V a, V b) {
  V log_ab = log<Ordinary>(a * b);
  if (!Ordinary && !all_within(a * b, Limits<V>::kLeastNormal, Limits<V>::kInfinity)) [[unlikely]] {
    const auto normal = (a * b >= Limits<V>::kLeastNormal) & (a * b < Limits<V>::kInfinity);
    log_ab = select(normal, log_ab, log(a) + log(b));
  }
  const V inside = log_ab + (a - 1) * at.log_x + (b - 1) * at.log1m_power;
  if constexpr (Ordinary) return inside;
  // At an end one factor is 0 to the power of `order`, and its log is 0 or infinite.
  const V order = select(at.at_zero, a - 1, select(at.at_one, b - 1, 0));
  return inside + chain(order, V(-Limits<V>::kInfinity));
}

template <class V>
SBNP_INLINE V log_density_by_a(const DensityPoint<V>& at, V a, V b) {
  return at.log_x + quotient((b - 1) * at.log1m_power_by_log_a + 1, a);
}

template <class V>
SBNP_INLINE V log_density_by_b(const DensityPoint<V>& at, V b) {
  return at.log1m_power + reciprocal(b);
}

}  // namespace sbnp
