// The KL from a, b and the prior's two parameters.
#pragma once

#include "kernels/kernel.h"
#include "math/kl.h"

namespace sbnp {

struct Kl : Pointwise {
  static constexpr int kInputs = 4, kOutputs = 1, kCost = 8;

  template <class V>
  struct Four {
    V a, b, alpha, beta;
  };

  template <class V>
  static SBNP_INLINE Divergence<V> evaluate(const Options& options, Four<V>& p) {
    const bool log_prior = options.log_params && options.kumaraswamy_prior;
    p = {positive(p.a, options.log_params), positive(p.b, options.log_params),
         positive(p.alpha, log_prior), positive(p.beta, log_prior)};
    // Under a Kumaraswamy prior, v^alpha is Kumaraswamy(a/alpha, b) against Beta(1, beta).
    const bool reduce = options.kumaraswamy_prior;
    Divergence<V> kl = divergence(reduce ? p.a / p.alpha : p.a, p.b, reduce ? V(1) : p.alpha,
                                  p.beta, options.terms, !reduce && (options.wanted & 4));
    if (reduce) kl.by_log_alpha = -kl.by_log_a;
    return kl;
  }

  // Out of line, so that the latent shares this code.
  template <class V>
  static SBNP_OUTLINE V value(const Options& options, Four<V> p) {
    return evaluate(options, p).value;
  }

  template <class V>
  static SBNP_OUTLINE Four<V> gradient(const Options& options, Four<V> p, V cotangent) {
    const Divergence<V> kl = evaluate(options, p);
    Four<V> d{kl.by_log_a, kl.by_log_b, kl.by_log_alpha, kl.by_log_beta};
    if (!options.log_params) {
      d.a = d.a / p.a;
      d.b = d.b / p.b;
    }
    if ((options.wanted & 12) && !(options.log_params && options.kumaraswamy_prior)) {
      d.alpha = d.alpha / p.alpha;
      d.beta = d.beta / p.beta;
    }
    return {chain(cotangent, d.a), chain(cotangent, d.b), chain(cotangent, d.alpha),
            chain(cotangent, d.beta)};
  }

  template <class V>
  static SBNP_INLINE void forward(const Options& options, const V* in, V* out) {
    out[0] = value<V>(options, {in[0], in[1], in[2], in[3]});
  }

  template <class V>
  static SBNP_INLINE void backward(const Options& options, const V* in, const V* g, V* d) {
    const Four<V> result = gradient<V>(options, {in[0], in[1], in[2], in[3]}, g[0]);
    d[0] = result.a;
    d[1] = result.b;
    d[2] = result.alpha;
    d[3] = result.beta;
  }
};

}  // namespace sbnp
