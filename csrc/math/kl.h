// KL(Kumaraswamy(a, b) || Beta(alpha, beta))
//   = (alpha/a - 1) H(b) + log a + log b + log B(alpha, beta) + 1/b - 1 + (beta - 1) S(a, b).
#pragma once

#include "math/beyond_table.h"

namespace sbnp {

template <class V>
struct LogBeta {
  V value, by_log_alpha, by_log_beta;
};

// by_log_alpha is right only with `alpha_slope`.
template <class V>
SBNP_OUTLINE LogBeta<V> log_beta(V alpha, V beta, bool alpha_slope) {
  // Under a GEM prior, the common case, B(1, beta) = 1/beta.
  const LogBeta<V> gem{-log(beta), 0, -1};
  const auto is_gem = alpha == 1;
  if (!alpha_slope && all(is_gem)) return gem;
  // B(alpha, beta) is moment(alpha, beta) (1/alpha + 1/beta).
  const Moment<V> m = moment(alpha, Shifted<V>(beta));
  const V inverse_total = reciprocal(alpha + beta);
  const V value = m.exponent + log(m.factor) + log(reciprocal(alpha) + reciprocal(beta));
  const LogBeta<V> general{value, alpha * m.by_z - beta * inverse_total,
                           beta * m.by_b - alpha * inverse_total};
  return {select(is_gem, gem.value, general.value), general.by_log_alpha,
          select(alpha != 1, general.by_log_beta, gem.by_log_beta)};
}

// The slopes in the prior leave out those of log B.
template <class V>
struct Divergence {
  V value, by_log_a, by_log_b, by_log_alpha, by_log_beta;
};

template <class V>
struct SeriesAndLog {
  Series<V> series;
  V log_ab;  // which the table's coordinates give for nothing
};

// `terms` is 0 for the converged series. A lane that the table has takes the same instructions, and
// so the same roundings, whatever its neighbours are.
template <class V>
SBNP_INLINE SeriesAndLog<V> series_and_log(V a, V b, int terms, bool beyond) {
  using Table = SeriesTable<typename V::Scalar>;
  V edge_a = a, edge_b = b;
  if (beyond) [[unlikely]] {
    edge_a = select(a >= Table::kLeast, at_most(a, Table::kGreatest), Table::kLeast);
    edge_b = select(b >= Table::kLeast, at_most(b, Table::kGreatest), Table::kLeast);
  }
  const Octave<V> of_a(edge_a), of_b(edge_b);
  const auto tabulated = [](auto a, auto b) SBNP_INLINE_LAMBDA { return tabulated_series(a, b); };
  SeriesAndLog<V> result{
      terms ? truncated_series(a, b, terms) : by_short_slices(tabulated, of_a, of_b),
      ((of_a.exponent + of_b.exponent + 1) + (of_a.offset + of_b.offset)) * kLn2};
  if (beyond) [[unlikely]] {
    if (!terms) result.series = continued_series(a, b, edge_a, edge_b, result.series);
    result.log_ab = result.log_ab + (log(a / edge_a) + log(b / edge_b));
  }
  return result;
}

template <class V>
SBNP_OUTLINE SeriesAndLog<V> series_and_log_beyond(V a, V b, int terms) {
  return series_and_log(a, b, terms, true);
}

template <class V>
SBNP_INLINE SeriesAndLog<V> series_and_log(V a, V b, int terms) {
  using Table = SeriesTable<typename V::Scalar>;
  // at_most and at_least keep a NaN in their first argument.
  const bool beyond = !all((at_most(a, b) >= Table::kLeast) & (Table::kGreatest >= at_least(b, a)));
  if constexpr (V::kSize == 1) {  // with no neighbours, one branch serves
    return beyond ? series_and_log_beyond(a, b, terms) : series_and_log(a, b, terms, false);
  } else {
    return series_and_log(a, b, terms, beyond);
  }
}

// From the series, and the rest of the KL's terms.
template <bool Slopes, class V>
SBNP_INLINE auto assemble(V a, V b, V alpha, V beta, V log_beta, const SeriesAndLog<V>& found) {
  const auto& [series, log_ab] = found;
  const Shifted<V> shifted(b);
  const V harmonic = shifted.harmonic(), ratio = quotient(alpha, a), excess = reciprocal(b) - 1;
  const V value = (ratio - 1) * harmonic + (log_ab + log_beta) + excess + (beta - 1) * series.value;
  if constexpr (Slopes) {
    return Divergence<V>{
        value, 1 - ratio * harmonic + (beta - 1) * series.by_log_a,
        (ratio - 1) * shifted.harmonic_slope() - excess + (beta - 1) * series.by_log_b,
        ratio * harmonic, beta * series.value};
  } else {
    return value;
  }
}

// Out of line, so that every kernel shares one copy.
template <bool Slopes, class V>
SBNP_OUTLINE auto divergence(V a, V b, V alpha, V beta, V log_beta, int terms) {
  const auto assembled = [](const auto&... x) SBNP_INLINE_LAMBDA { return assemble<Slopes>(x...); };
  return by_short_slices(assembled, a, b, alpha, beta, log_beta, series_and_log(a, b, terms));
}

}  // namespace sbnp
