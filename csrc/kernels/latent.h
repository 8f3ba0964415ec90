// Sampling, sticks and KL in one pass.
#pragma once

#include "kernels/kl.h"
#include "kernels/sample.h"
#include "kernels/sticks.h"

namespace sbnp {

// From a, b, alpha, beta and u to the weights and the KL, which only the first sample computes.
struct Latent : Breaking {
  static constexpr int kInputs = 5, kOutputs = 3, kCost = 12, kNoiseInput = 4;

  template <class V>
  struct Saved {
    Sampler<V> sampler;
    Weights<V> cotangent;
  };

  template <class V, class R>
  static SBNP_INLINE void forward(const Options& options, const V* in, V* out, R& row) {
    compose(options, Sampler<V>().run(options, in[0], in[1], in[4]), out, row);
    out[2] = row.at.leading ? row.total(Kl::value<V>(options, {in[0], in[1], in[2], in[3]})) : 0;
  }

  template <class V, class R>
  static SBNP_INLINE Saved<V> prepare(const Options& options, const V* in, const V* g, R& row) {
    Sampler<V> sampler;
    const Draw<V> v = sampler.run(options, in[0], in[1], in[4]);
    return {sampler, log_cotangent(options, v, g, row)};
  }

  template <class V, class R>
  static SBNP_INLINE void backward(const Options& options, const Saved<V>& saved, const V* in,
                                   const V* g, V* d, R& row) {
    d[0] = d[1] = d[2] = d[3] = 0;
    if (row.at.leading) Kl::backward(options, in, g + 2, d);
    V d_a, d_b;
    saved.sampler.pull_back(options, pull_back(options, saved.cotangent, row), d_a, d_b, d[4],
                            options.wanted & 16);
    d[0] = d[0] + d_a;
    d[1] = d[1] + d_b;
  }
};

}  // namespace sbnp
