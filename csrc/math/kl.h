// KL(Kumaraswamy(a, b) || Beta(alpha, beta))
//   = (alpha/a - 1) H(b) + log a + log b + log B(alpha, beta) + 1/b - 1 + (beta - 1) S(a, b).
#pragma once

#include "math/series.h"

namespace sbnp {

template <class V>
struct LogBeta {
  V value, by_log_alpha, by_log_beta;
};

// B(alpha, beta) is moment(alpha, beta) (1/alpha + 1/beta).
template <class V>
SBNP_OUTLINE LogBeta<V> log_beta(V alpha, V beta) {
  const Moment<V> m = moment(alpha, Shifted<V>(beta));
  const V inverse_total = 1 / (alpha + beta);
  return {m.exponent + log(m.factor) + log(1 / alpha + 1 / beta),
          alpha * m.by_z - beta * inverse_total, beta * m.by_b - alpha * inverse_total};
}

template <class V>
struct Divergence {
  V value, by_log_a, by_log_b, by_log_alpha, by_log_beta;
};

// `terms` is 0 for the converged series. by_log_alpha is right only with `alpha_slope`.
template <class V>
SBNP_INLINE Divergence<V> divergence(V a, V b, V alpha, V beta, int64_t terms, bool alpha_slope) {
  const Shifted<V> shifted(b);
  const Octave<V> of_a(a), of_b(b);
  const V log_ab = ((of_a.exponent + of_b.exponent + 1) + (of_a.offset + of_b.offset)) * kLn2;
  const Series<V> series =
      terms ? truncated_series(a, shifted, terms) : converged_series(a, b, of_a, of_b);
  // Under a GEM prior, the common case, B(1, beta) = 1/beta.
  LogBeta<V> prior{-log(beta), 0, -1};
  if (alpha_slope || any(alpha != 1)) {
    const LogBeta<V> general = log_beta(alpha, beta);
    prior = {select(alpha == 1, prior.value, general.value), general.by_log_alpha,
             select(alpha == 1, prior.by_log_beta, general.by_log_beta)};
  }
  const V harmonic = shifted.harmonic(), ratio = alpha / a, excess = 1 / b - 1;
  return {(ratio - 1) * harmonic + (log_ab + prior.value) + excess + (beta - 1) * series.value,
          1 - ratio * harmonic + (beta - 1) * series.by_log_a,
          (ratio - 1) * shifted.harmonic_slope() - excess + (beta - 1) * series.by_log_b,
          ratio * harmonic + prior.by_log_alpha, beta * series.value + prior.by_log_beta};
}

}  // namespace sbnp
