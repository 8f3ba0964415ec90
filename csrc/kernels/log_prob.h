// The Kumaraswamy log-density, at x or at the pair (log x, log(1 - x)).
#pragma once

#include "kernels/kernel.h"
#include "math/kumaraswamy.h"

namespace sbnp {

template <class V, Flags>
struct LogProb : Pointwise {
  static constexpr int kCost = 4, kRegisters = 8;
  struct In {
    V x, a, b;
  };
  struct Out {
    V log_prob;
  };

  static SBNP_INLINE Out forward(const Options&, const In& in) {
    if (is_ordinary(in)) [[likely]]
      return value<true>(in);
    return value<false>(checked(in));
  }

  static SBNP_INLINE In backward(const Options&, const In& in, const Out& g) {
    if (is_ordinary(in)) [[likely]]
      return gradients<true>(in, g.log_prob);
    return gradients<false>(checked(in), g.log_prob);
  }

 private:
  // Within these bounds, each log is of a normal number and each slope is finite. On AVX2 the care
  // for the rest takes a third of the time.
  static SBNP_INLINE bool is_ordinary(const In& in) {
    return all_within(in.x, 0x1p-60, 1) & all_within(in.a, 0x1p-20, 0x1p20) &
           all_within(in.b, 0x1p-20, 0x1p20);
  }

  static SBNP_INLINE In checked(const In& in) {
    return {in_unit_interval(in.x), positive(in.a), positive(in.b)};
  }

  // `odds` is x^a / (1 - x^a).
  template <bool Ordinary>
  static SBNP_INLINE DensityPoint<V> locate(V x, V a, V& odds) {
    const typename V::Flags nowhere{};
    const auto at_zero = Ordinary ? nowhere : x == 0, at_one = Ordinary ? nowhere : x == 1;
    const auto at_end = at_zero | at_one;
    const V log_x = select(at_end, 0, log<Ordinary>(x)), log_power = a * log_x;
    const Exponential<V> power = exponential(log_power);
    odds = select(at_end, 0, quotient(power.value, power.complement));
    return {at_zero, at_one, log_x, select(at_end, 0, log_complement<Ordinary>(power)),
            -odds * log_power};
  }

  template <bool Ordinary>
  static SBNP_INLINE Out value(const In& in) {
    V odds;
    return {log_density<Ordinary>(locate<Ordinary>(in.x, in.a, odds), in.a, in.b)};
  }

  template <bool Ordinary>
  static SBNP_INLINE In gradients(const In& in, V g) {
    const auto& [x, a, b] = in;
    V odds;
    const DensityPoint<V> at = locate<Ordinary>(x, a, odds);
    const V by_x = ((a - 1) - a * (b - 1) * odds) / x;  // x may be subnormal
    const In slopes{select(at.at_zero, select(a == 1, 1 - b, 0), by_x), log_density_by_a(at, a, b),
                    log_density_by_b(at, b)};
    if constexpr (Ordinary) return {g * slopes.x, g * slopes.a, g * slopes.b};
    return {chain(g, slopes.x), chain(g, slopes.a), chain(g, slopes.b)};
  }
};

template <class V, Flags>
struct LogProbOfPair : Pointwise {
  static constexpr int kCost = 6;
  struct In {
    V log_x, log1m_x, a, b;
  };
  struct Out {
    V log_prob;
  };

  // Above 1/2 it is log(1 - x) that holds the digits, and log x may have underflowed.
  static SBNP_INLINE DensityPoint<V> locate(const In& in, V a, V b, LogFraction<V>& slopes) {
    const V infinity = Limits<V>::kInfinity;
    const auto at_zero = in.log_x == -infinity, at_one = in.log1m_x == -infinity;
    const auto at_end = at_zero | at_one, upper = in.log1m_x < -kLn2;
    const Exponential<V> gap = exponential(in.log1m_x);
    const auto valid = (in.log_x <= 0) & (in.log1m_x <= 0);
    const V log_x = select(valid, select(upper, log_complement(gap), in.log_x), Limits<V>::kNaN);
    const V log_power = a * log_x;
    const Exponential<V> power = exponential(log_power);
    const V odds = quotient(power.value, power.complement);
    const V descent = quotient(gap.value, gap.complement);
    const auto deep = is_first_order(in.log1m_x, log_power);
    const V log1m_power =
        select(deep, in.log1m_x, 0) +
        log_given(select(deep, a, power.complement), select(deep, a - 1, -power.value));
    const V by_log1m = (1 - a) * descent + (b - 1) * select(deep, 1, odds * (a * descent));
    slopes = {select(upper | at_end, 0, (a - 1) - (b - 1) * (a * odds)),
              select(at_end, 0, select(upper, by_log1m, 0))};
    return {at_zero, at_one, select(at_end & valid, 0, log_x), select(at_end, 0, log1m_power),
            select(at_end, 0, select(deep, 1, -odds * log_power))};
  }

  static SBNP_INLINE Out forward(const Options&, const In& in) {
    const V a = positive(in.a), b = positive(in.b);
    LogFraction<V> slopes;
    return {log_density(locate(in, a, b, slopes), a, b)};
  }

  static SBNP_INLINE In backward(const Options&, const In& in, const Out& g) {
    const V a = positive(in.a), b = positive(in.b);
    LogFraction<V> slopes;
    const DensityPoint<V> at = locate(in, a, b, slopes);
    return {chain(g.log_prob, slopes.log_v), chain(g.log_prob, slopes.log1m_v),
            chain(g.log_prob, log_density_by_a(at, a, b)),
            chain(g.log_prob, log_density_by_b(at, b))};
  }
};

}  // namespace sbnp
