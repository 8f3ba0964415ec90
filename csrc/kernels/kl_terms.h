// The KL in two parts, one of the posterior alone and one of the prior alone:
//   KL = rest + alpha E[-log v] + (beta - 1) E[-log(1 - v)] + log B(alpha, beta).
#pragma once

#include "kernels/kernel.h"
#include "math/kl.h"

namespace sbnp {

template <class V>
struct Posterior {
  V a, b;
};

template <class V>
struct PosteriorTerms {
  V rest, of_alpha, of_beta;
};

template <class V, Flags F>
struct KlOfPosterior : Pointwise {
  static constexpr Flags kFlags = kLogParams;
  static constexpr bool kMeetsHalves = false, kInLogs = F & kLogParams;
  static constexpr int kCost = 8;
  using In = Posterior<V>;
  using Out = PosteriorTerms<V>;

  static SBNP_INLINE Out forward(const Options& options, const In& in) {
    const auto values = [&](Posterior<S> x) SBNP_INLINE_LAMBDA {
      return with_slopes(x.a, x.b, options.terms).value;
    };
    return by_slices<kLongSlice<V>>(values, in);
  }

  static SBNP_INLINE In backward(const Options& options, const In& in, const Out& cotangent) {
    const auto gradients = [&](Posterior<S> x, PosteriorTerms<S> g) SBNP_INLINE_LAMBDA {
      const Sloped terms = with_slopes(x.a, x.b, options.terms);
      const auto pull = [&](const PosteriorTerms<S>& by_log, S given) SBNP_INLINE_LAMBDA {
        const S sum = chain(g.rest, by_log.rest) + chain(g.of_alpha, by_log.of_alpha) +
                      chain(g.of_beta, by_log.of_beta);
        return kInLogs ? sum : quotient(sum, given);
      };
      return Posterior<S>{pull(terms.by_log_a, x.a), pull(terms.by_log_b, x.b)};
    };
    return by_slices<kLongSlice<V>>(gradients, in, cotangent);
  }

 private:
  using S = Resized<kLongSlice<V>, V>;
  struct Sloped {
    PosteriorTerms<S> value, by_log_a, by_log_b;
  };

  static SBNP_OUTLINE Sloped with_slopes(S given_a, S given_b, int terms) {
    const S a = positive<kInLogs>(given_a), b = positive<kInLogs>(given_b);
    const auto [series, log_ab] = series_and_log(a, b, terms);
    const Shifted<S> shifted(b);
    const S harmonic = shifted.harmonic(), slope = shifted.harmonic_slope();
    const S excess = reciprocal(b) - 1, of_alpha = quotient(harmonic, a);
    return {{log_ab - harmonic + excess, of_alpha, series.value},
            {1, -of_alpha, series.by_log_a},
            {-slope - excess, quotient(slope, a), series.by_log_b}};
  }
};

template <class V>
struct Prior {
  V alpha, beta;
};

template <class V, Flags>
struct KlOfPrior : Pointwise {
  static constexpr bool kMeetsHalves = false;
  static constexpr int kCost = 8;
  using In = Prior<V>;
  struct Out {
    V log_beta;
  };

  static SBNP_INLINE Out forward(const Options&, const In& in) { return {at(in, false).value}; }

  static SBNP_INLINE In backward(const Options&, const In& in, const Out& g) {
    const LogBeta<V> y = at(in, true);
    return {chain(g.log_beta, quotient(y.by_log_alpha, in.alpha)),
            chain(g.log_beta, quotient(y.by_log_beta, in.beta))};
  }

 private:
  static SBNP_INLINE LogBeta<V> at(const In& in, bool alpha_slope) {
    const auto formula = [&](auto x) SBNP_INLINE_LAMBDA {
      return log_beta(positive(x.alpha), positive(x.beta), alpha_slope);
    };
    return by_slices<kLongSlice<V>>(formula, in);
  }
};

}  // namespace sbnp
