// Log-densities at a rounded draw x, read from its exact logs. _math/draws.py defines them.
#pragma once

#include "kernels/log_prob.h"

namespace sbnp {

template <class V>
struct RoundedDraw {
  V x;
  LogFraction<V> logs;
};

// The logs where they round to x. Elsewhere x has been edited, and stands for itself.
template <class V>
class Reconciled {
 public:
  LogFraction<V> logs;

  explicit SBNP_INLINE Reconciled(const RoundedDraw<V>& in) : logs(in.logs), x_(in.x) {
    using L = Limits<V>;
    const Exponential<V> gap = exponential(logs.log1m_v);
    const auto upper = in.x > 0.5;
    // Compared at the nearer end, which a draw keeps one step away from.
    const V held = select(upper, 1 - in.x, in.x);
    const V exact = select(upper, at_least(gap.value, L::kEpsilon / 2), gap.complement);
    const V rounding = select(upper, 0.375 * L::kEpsilon, V(2 * L::kLeastNormal));
    const auto same = (magnitude(held - exact) <= rounding + 16 * L::kEpsilon * held) & (held > 0);
    gap_ = select(same, gap.value, 1 - in.x);
    through_logs_ = same & (at_most(in.x, gap_) <= kLeastDifferentiable);
    if (!all(same)) [[unlikely]] {
      const V x = in_unit_interval(in.x);
      logs = {select(same, logs.log_v, log(x)), select(same, logs.log1m_v, log1p(-x))};
    }
  }

  // The gradient passes through x, unless x is so near an end that it might overflow there.
  SBNP_INLINE RoundedDraw<V> pull_back(LogFraction<V> g) const {
    const V by_x =
        select(g.log_v == 0, 0, g.log_v / x_) - select(g.log1m_v == 0, 0, g.log1m_v / gap_);
    return {select(through_logs_, 0, by_x),
            {select(through_logs_, g.log_v, 0), select(through_logs_, g.log1m_v, 0)}};
  }

 private:
  static constexpr double kLeastDifferentiable = V::kDouble ? 0x1p-400 : 0x1p-50;
  V x_, gap_;
  typename V::Flags through_logs_;
};

template <class V>
struct ScoringInputs {
  RoundedDraw<V> draw;
  V a, b;
};

template <class V, Flags F>
struct LogProbOfDraw : Pointwise {
  using OfPair = LogProbOfPair<V, F>;
  static constexpr bool kMeetsHalves = false;
  static constexpr int kCost = 6;
  using In = ScoringInputs<V>;
  using Out = typename OfPair::Out;

  static SBNP_INLINE Out forward(const Options& options, const In& in) {
    const LogFraction<V> logs = Reconciled<V>(in.draw).logs;
    return OfPair::forward(options, {logs.log_v, logs.log1m_v, in.a, in.b});
  }

  static SBNP_INLINE In backward(const Options& options, const In& in, const Out& g) {
    const Reconciled<V> at(in.draw);
    const auto by = OfPair::backward(options, {at.logs.log_v, at.logs.log1m_v, in.a, in.b}, g);
    RoundedDraw<V> by_draw = at.pull_back({by.log_x, by.log1m_x});
    // At an end the logs have no slope to pass on.
    const V end_slope = select(in.draw.x == 1, in.a - 1, select(in.a == 1, 1 - in.b, 0));
    by_draw.x = select((in.draw.x == 0) | (in.draw.x == 1), g.log_prob * end_slope, by_draw.x);
    return {by_draw, by.a, by.b};
  }
};

// (a - 1) log x + (b - 1) log(1 - x): a Beta's log-density, less its constant.
template <class V, Flags>
struct BetaTermsOfDraw : Pointwise {
  static constexpr bool kMeetsHalves = false;
  static constexpr int kCost = 2;
  using In = ScoringInputs<V>;
  struct Out {
    V terms;
  };

  static SBNP_INLINE Out forward(const Options&, const In& in) {
    const LogFraction<V> logs = Reconciled<V>(in.draw).logs;
    const V terms = dot<V>({in.a - 1, in.b - 1}, logs);
    return {select(logs.log_v == logs.log_v, terms, logs.log_v)};
  }

  static SBNP_INLINE In backward(const Options&, const In& in, const Out& g) {
    const Reconciled<V> at(in.draw);
    return {at.pull_back({chain(g.terms, in.a - 1), chain(g.terms, in.b - 1)}),
            chain(g.terms, at.logs.log_v), chain(g.terms, at.logs.log1m_v)};
  }
};

}  // namespace sbnp
