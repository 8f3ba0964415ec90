// The Kumaraswamy log-density, at x or at the pair (log x, log(1 - x)).
#pragma once

#include "kernels/kernel.h"
#include "math/kumaraswamy.h"

namespace sbnp {

struct LogProb : Pointwise {
  static constexpr int kInputs = 3, kOutputs = 1, kCost = 4;

  // `odds` is x^a / (1 - x^a).
  template <class V>
  static SBNP_INLINE DensityPoint<V> locate(V x, V a, V& odds) {
    const auto at_zero = x == 0, at_one = x == 1, at_end = at_zero | at_one;
    const V log_x = select(at_end, 0, log(in_unit_interval(x))), log_power = a * log_x;
    const Exponential<V> power = exponential(log_power);
    odds = select(at_end, 0, power.value / power.complement);
    return {at_zero, at_one, log_x, select(at_end, 0, log_complement(power)), -odds * log_power};
  }

  template <class V>
  static SBNP_INLINE void forward(const Options&, const V* in, V* out) {
    const V a = positive(in[1]);
    V odds;
    out[0] = log_density(locate(in[0], a, odds), a, positive(in[2]));
  }

  template <class V>
  static SBNP_INLINE void backward(const Options&, const V* in, const V* g, V* d) {
    const V x = in[0], a = positive(in[1]), b = positive(in[2]);
    V odds;
    const DensityPoint<V> at = locate(x, a, odds);
    const V by_x = ((a - 1) - a * (b - 1) * odds) / x;
    d[0] = chain(g[0], select(at.at_zero, select(a == 1, 1 - b, 0), by_x));
    d[1] = chain(g[0], log_density_by_a(at, a, b));
    d[2] = chain(g[0], log_density_by_b(at, b));
  }
};

struct LogProbOfPair : Pointwise {
  static constexpr int kInputs = 4, kOutputs = 1, kCost = 6;

  // Above 1/2 it is log(1 - x) that holds the digits, and log x may have underflowed.
  template <class V>
  static SBNP_INLINE DensityPoint<V> locate(const V* in, V a, V b, LogFraction<V>& slopes) {
    const V infinity = Limits<V>::kInfinity;
    const auto at_zero = in[0] == -infinity, at_one = in[1] == -infinity, at_end = at_zero | at_one;
    const auto upper = in[1] < -kLn2;
    const Exponential<V> gap = exponential(in[1]);
    const auto valid = (in[0] <= 0) & (in[1] <= 0);
    const V log_x = select(valid, select(upper, log_complement(gap), in[0]), Limits<V>::kNaN);
    const V log_power = a * log_x;
    const Exponential<V> power = exponential(log_power);
    const V odds = power.value / power.complement, descent = gap.value / gap.complement;
    const auto deep = is_first_order(in[1], log_power);
    const V log1m_power = select(deep, in[1], 0) + log_given(select(deep, a, power.complement),
                                                             select(deep, a - 1, -power.value));
    const V by_log1m = (1 - a) * descent + (b - 1) * select(deep, 1, odds * (a * descent));
    slopes = {select(upper | at_end, 0, (a - 1) - (b - 1) * (a * odds)),
              select(at_end, 0, select(upper, by_log1m, 0))};
    return {at_zero, at_one, select(at_end & valid, 0, log_x), select(at_end, 0, log1m_power),
            select(at_end, 0, select(deep, 1, -odds * log_power))};
  }

  template <class V>
  static SBNP_INLINE void forward(const Options&, const V* in, V* out) {
    const V a = positive(in[2]), b = positive(in[3]);
    LogFraction<V> slopes;
    out[0] = log_density(locate(in, a, b, slopes), a, b);
  }

  template <class V>
  static SBNP_INLINE void backward(const Options&, const V* in, const V* g, V* d) {
    const V a = positive(in[2]), b = positive(in[3]);
    LogFraction<V> slopes;
    const DensityPoint<V> at = locate(in, a, b, slopes);
    d[0] = chain(g[0], slopes.log_v);
    d[1] = chain(g[0], slopes.log1m_v);
    d[2] = chain(g[0], log_density_by_a(at, a, b));
    d[3] = chain(g[0], log_density_by_b(at, b));
  }
};

}  // namespace sbnp
