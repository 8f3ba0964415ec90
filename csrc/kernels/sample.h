// Kumaraswamy draws from a, b and u.
#pragma once

#include "kernels/kernel.h"
#include "math/kumaraswamy.h"

namespace sbnp {

// The sampler on the inputs a, b, u, shared by every kernel that draws.
template <class V>
struct Sampler {
  V a, b, u;
  DrawSlopes<V> slopes;

  SBNP_INLINE Draw<V> run(const Options& options, V a_in, V b_in, V u_in) {
    using L = Limits<V>;
    a = positive(a_in, options.log_params);
    b = positive(b_in, options.log_params);
    u = at_most(at_least(in_unit_interval(u_in), L::kLeast), 1 - L::kEpsilon / 2);
    const Draw<V> result = draw(log(u) / b, a);
    slopes = result.slopes;
    return result;
  }

  SBNP_INLINE void pull_back(const Options& options, LogFraction<V> cotangent, V& d_a, V& d_b,
                             V& d_u, bool wants_u) const {
    d_a = dot(cotangent, slopes.by_log_a);
    d_b = dot(cotangent, slopes.by_log_b);
    d_u = wants_u ? -d_b / log(u) / u : 0;
    if (!options.log_params) {
      d_a = chain(d_a, 1 / a);
      d_b = chain(d_b, 1 / b);
    }
  }
};

struct Sample : Pointwise {
  static constexpr int kInputs = 3, kOutputs = 1, kCost = 4, kNoiseInput = 2;

  template <class V>
  static SBNP_INLINE void forward(const Options& options, const V* in, V* out) {
    const V v = Sampler<V>().run(options, in[0], in[1], in[2]).v;
    out[0] = at_most(at_least(v, options.least_positive), options.greatest_below_one);
  }

  template <class V>
  static SBNP_INLINE void backward(const Options& options, const V* in, const V* g, V* d) {
    Sampler<V> sampler;
    const V v = sampler.run(options, in[0], in[1], in[2]).v;
    sampler.pull_back(options, {chain(g[0], v), 0}, d[0], d[1], d[2], options.wanted & 4);
  }
};

struct SampleLog : Pointwise {
  static constexpr int kInputs = 3, kOutputs = 2, kCost = 4, kNoiseInput = 2;

  template <class V>
  static SBNP_INLINE void forward(const Options& options, const V* in, V* out) {
    const LogFraction<V> logs = Sampler<V>().run(options, in[0], in[1], in[2]).logs;
    out[0] = logs.log_v;
    out[1] = logs.log1m_v;
  }

  template <class V>
  static SBNP_INLINE void backward(const Options& options, const V* in, const V* g, V* d) {
    Sampler<V> sampler;
    sampler.run(options, in[0], in[1], in[2]);
    sampler.pull_back(options, {g[0], g[1]}, d[0], d[1], d[2], options.wanted & 4);
  }
};

}  // namespace sbnp
