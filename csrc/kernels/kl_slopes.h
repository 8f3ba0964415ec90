// The KL's slopes as an operator of their own, whose backward pass gives second derivatives.
#pragma once

#include "kernels/kl.h"
#include "math/dual.h"

namespace sbnp {

template <class V, Flags F>
struct KlSlopes : Pointwise {
  static constexpr Flags kFlags = kLogParams;
  static constexpr int kCost = 16;
  static constexpr bool kMeetsHalves = false;
  using In = KlInputs<V>;
  using Out = KlInputs<V>;
  using S = Resized<kLongSlice<V>, V>;

  Kl<V, F> kl;
  Kl<Dual<S>, F> dual_kl;

  SBNP_INLINE Out forward(Options options, const In& in) {
    options.wanted = ~0u;
    return kl.forward(options, in).slopes;
  }

  // The Hessian is symmetric, so the gradient is the slopes' derivative along the cotangent.
  SBNP_INLINE In backward(Options options, const In& in, const Out& g) {
    options.wanted = ~0u;
    const auto along_cotangent = [&](KlInputs<S> at, KlInputs<S> along) SBNP_INLINE_LAMBDA {
      const KlInputs<Dual<S>> moving{
          {at.a, along.a}, {at.b, along.b}, {at.alpha, along.alpha}, {at.beta, along.beta}};
      const KlInputs<Dual<S>> slopes = dual_kl.forward(options, moving).slopes;
      return KlInputs<S>{slopes.a.tangent, slopes.b.tangent, slopes.alpha.tangent,
                         slopes.beta.tangent};
    };
    return by_slices<kLongSlice<V>>(along_cotangent, in, g);
  }
};

}  // namespace sbnp
