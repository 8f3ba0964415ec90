// The KL from a, b and the prior's two parameters. One Horner pass gives it with its slopes, so
// forward keeps those that are wanted, and backward only multiplies.
#pragma once

#include "kernels/kernel.h"
#include "math/kl.h"

namespace sbnp {

template <class V>
struct KlInputs {
  V a, b, alpha, beta;
};

template <class V>
struct KlResults {
  V kl;
  KlInputs<V> slopes;
};

template <class V, Flags F>
struct Kl : Pointwise {
  static constexpr Flags kFlags = kLogParams | kKumaraswamyPrior, kForwardOnly = kFlags;
  static constexpr int kCost = 8;
  using In = KlInputs<V>;
  struct Out {
    V kl;
  };
  using Results = KlResults<V>;
  using Saved = KlInputs<V>;  // the slopes

  SBNP_INLINE Results forward(const Options& options, const In& in) {
    return by_slices<kLongSlice<V>>(
        [&](const KlInputs<S>& slice) SBNP_INLINE_LAMBDA { return evaluate(options, slice); }, in);
  }

  static SBNP_INLINE In backward(const Options&, const Saved& slopes, const Out& g) {
    return {chain(g.kl, slopes.a), chain(g.kl, slopes.b), chain(g.kl, slopes.alpha),
            chain(g.kl, slopes.beta)};
  }

 private:
  using S = Resized<kLongSlice<V>, V>;
  // Under a Kumaraswamy prior, v^alpha is Kumaraswamy(a/alpha, b) against Beta(1, beta).
  static constexpr bool kReduces = F & kKumaraswamyPrior;
  static constexpr bool kInLogs = F & kLogParams, kPriorInLogs = kInLogs && kReduces;

  SBNP_INLINE KlResults<S> evaluate(const Options& options, const KlInputs<S>& in) {
    const KlInputs<bool> wants = wanted<KlInputs>(options);
    if (any((in.alpha != given_alpha_) | (in.beta != given_beta_))) set_prior(in, wants.alpha);
    const S a = positive<kInLogs>(in.a), b = positive<kInLogs>(in.b);
    const S own_a = kReduces ? quotient(a, alpha_) : a, alpha = kReduces ? S(1) : alpha_;
    if (!(wants.a | wants.b | wants.alpha | wants.beta)) {
      return {divergence<false>(own_a, b, alpha, beta_, log_beta_.value, options.terms), {}};
    }
    const Divergence<S> kl =
        divergence<true>(own_a, b, alpha, beta_, log_beta_.value, options.terms);
    KlInputs<S> slopes{kl.by_log_a, kl.by_log_b,
                       kReduces ? -kl.by_log_a : kl.by_log_alpha + log_beta_.by_log_alpha,
                       kl.by_log_beta + log_beta_.by_log_beta};
    if constexpr (!kInLogs) {
      slopes.a = quotient(slopes.a, a);
      slopes.b = quotient(slopes.b, b);
    }
    if (!kPriorInLogs && (wants.alpha | wants.beta)) {
      slopes.alpha = quotient(slopes.alpha, alpha_);
      slopes.beta = quotient(slopes.beta, beta_);
    }
    return {kl.value, slopes};
  }

  SBNP_INLINE void set_prior(const KlInputs<S>& in, bool wants_alpha) {
    given_alpha_ = in.alpha;
    given_beta_ = in.beta;
    alpha_ = positive<kPriorInLogs>(in.alpha);
    beta_ = positive<kPriorInLogs>(in.beta);
    log_beta_ = log_beta(kReduces ? S(1) : alpha_, beta_, !kReduces && wants_alpha);
  }

  // The prior is seldom new from one element to the next, and log B costs as much as the rest.
  S given_alpha_ = Limits<S>::kNaN, given_beta_ = Limits<S>::kNaN, alpha_, beta_;
  LogBeta<S> log_beta_;
};

}  // namespace sbnp
