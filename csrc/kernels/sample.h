// Kumaraswamy draws from a, b and u.
#pragma once

#include "kernels/kernel.h"
#include "math/kumaraswamy.h"

namespace sbnp {

template <class V>
struct DrawInputs {
  V a, b, u;
};

// Shared by every kernel that draws.
template <class V, Flags F>
class Sampler {
 public:
  SBNP_INLINE Draw<V> run(const DrawInputs<V>& in) {
    using L = Limits<V>;
    at_ = {positive<kInLogs>(in.a), positive<kInLogs>(in.b),
           at_most(at_least(in_unit_interval(in.u), L::kLeast), 1 - L::kEpsilon / 2)};
    const Draw<V> result = draw(quotient(log(at_.u), at_.b), at_.a);
    slopes_ = result.slopes;
    return result;
  }

  SBNP_INLINE DrawInputs<V> pull_back(LogFraction<V> cotangent, bool wants_u) const {
    return in_own_terms(pull_back_to_logs(cotangent, wants_u), at_.a, at_.b);
  }

  // To log a, log b and u.
  SBNP_INLINE DrawInputs<V> pull_back_to_logs(LogFraction<V> cotangent, bool wants_u) const {
    const V by_log_a = dot(cotangent, slopes_.by_log_a),
            by_log_b = dot(cotangent, slopes_.by_log_b);
    V by_u = 0;
    if (wants_u) by_u = -by_log_b / log(at_.u) / at_.u;
    return {by_log_a, by_log_b, by_u};
  }

  // From there to the parameters as they were given.
  static SBNP_INLINE DrawInputs<V> in_own_terms(const DrawInputs<V>& by_logs, V a, V b) {
    if constexpr (kInLogs) return by_logs;
    return {chain(by_logs.a, reciprocal(a)), chain(by_logs.b, reciprocal(b)), by_logs.u};
  }

 private:
  static constexpr bool kInLogs = F & kLogParams;
  DrawInputs<V> at_;
  DrawSlopes<V> slopes_;
};

// v, kept inside (0, 1) in the result's dtype.
template <class V>
SBNP_INLINE V kept_inside(const Options& options, V v) {
  return at_most(at_least(v, options.least_positive), options.greatest_below_one);
}

struct Sampling : Pointwise {
  static constexpr Flags kFlags = kLogParams;
  static constexpr int kCost = 4, kRegisters = 8;
};

template <class V, Flags F>
struct Sample : Sampling {
  using In = DrawInputs<V>;
  struct Out {
    V v;
  };

  static SBNP_INLINE Out forward(const Options& options, const In& in) {
    return {kept_inside(options, Sampler<V, F>().run(in).v)};
  }

  static SBNP_INLINE In backward(const Options& options, const In& in, const Out& g) {
    Sampler<V, F> sampler;
    const V v = sampler.run(in).v;
    return sampler.pull_back({chain(g.v, v), 0}, wanted<DrawInputs>(options).u);
  }
};

// Half the arithmetic of Sample, for half as much traffic again: the better trade on a CPU.
// The slopes are in log a and log b, since v / b may underflow where the gradient does not.
template <class V, Flags F>
struct SampleKeepingSlopes : Sampling {
  static constexpr bool kMeetsHalves = false;
  using In = DrawInputs<V>;
  using Out = typename Sample<V, F>::Out;
  struct Results {
    V v;
    DrawInputs<V> slopes;
  };
  struct Saved {
    V a, b;
    DrawInputs<V> slopes;
  };

  static SBNP_INLINE Results forward(const Options& options, const In& in) {
    Sampler<V, F> sampler;
    const V v = sampler.run(in).v;
    if (!options.wanted) return {kept_inside(options, v), {}};
    return {kept_inside(options, v),
            sampler.pull_back_to_logs({v, 0}, wanted<DrawInputs>(options).u)};
  }

  static SBNP_INLINE In backward(const Options&, const Saved& in, const Out& g) {
    const auto& [by_log_a, by_log_b, by_u] = in.slopes;
    return Sampler<V, F>::in_own_terms(
        {chain(g.v, by_log_a), chain(g.v, by_log_b), chain(g.v, by_u)}, in.a, in.b);
  }
};

template <class V, Flags F>
struct SampleLog : Sampling {
  using In = DrawInputs<V>;
  using Out = LogFraction<V>;

  static SBNP_INLINE Out forward(const Options&, const In& in) {
    return Sampler<V, F>().run(in).logs;
  }

  static SBNP_INLINE In backward(const Options& options, const In& in, const Out& g) {
    Sampler<V, F> sampler;
    sampler.run(in);
    return sampler.pull_back(g, wanted<DrawInputs>(options).u);
  }
};

// For the distribution classes, whose parameters are never in logs.
template <class V, Flags F>
struct SampleWithLogs : Sampling {
  static constexpr Flags kFlags = 0;
  static constexpr bool kMeetsHalves = false;
  using In = DrawInputs<V>;
  struct Out {
    V v;
    LogFraction<V> logs;
  };

  static SBNP_INLINE Out forward(const Options& options, const In& in) {
    const Draw<V> drawn = Sampler<V, F>().run(in);
    return {kept_inside(options, drawn.v), drawn.logs};
  }

  static SBNP_INLINE In backward(const Options& options, const In& in, const Out& g) {
    Sampler<V, F> sampler;
    const V v = sampler.run(in).v;
    return sampler.pull_back({g.logs.log_v + chain(g.v, v), g.logs.log1m_v},
                             wanted<DrawInputs>(options).u);
  }
};

}  // namespace sbnp
