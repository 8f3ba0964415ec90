// exp and log without branches, within 2 ulp over the whole range, subnormals included.
#pragma once

#include "math/slices.h"

namespace sbnp {

constexpr double kLn2 = 0.693147180559945309417;
// The high part has 12 bits, so that its product with an exponent is exact.
constexpr double kLn2High = 2839.0 / 4096, kLn2Low = 3.19461849453094172321e-5;

// Adding this leaves a number's nearest integer in the low bits of the sum.
template <class V>
constexpr typename V::Scalar kRounder = 1.5 / Limits<V>::kEpsilon;

template <class V>
SBNP_INLINE V nearest_integer(V x) {
  return (x + kRounder<V>)-kRounder<V>;
}

template <class V>
SBNP_INLINE V magnitude(V x) {
  return V::from_bits(x.bits() & (V(-0.0).bits() - 1));
}

// x 2^n for a whole n of any size. Two steps, because 2^n alone may be out of range.
template <class V>
SBNP_INLINE V scale(V x, V n) {
  using L = Limits<V>;
  n = at_most(at_least(n, 2 - 2 * L::kBias), 2 * L::kBias - 2);
  const V rounder = kRounder<V> + L::kBias;
  const V first = n * 0.5 + rounder, second = (n - (first - rounder)) + rounder;
  const V scaled = x * V::from_bits(first.bits() << L::kMantissaBits) *
                   V::from_bits(second.bits() << L::kMantissaBits);
  return select(n == n, scaled, n);
}

// mantissa 2^exponent, with the sign on the mantissa.
template <class V>
struct Wide {
  V mantissa, exponent;
};

// For a normal x. |mantissa| is in [1, 2), or in [3/4, 3/2) if `Centred`.
template <bool Centred, class V>
SBNP_INLINE Wide<V> split_normal(V x) {
  using L = Limits<V>;
  const auto half_octave = V(Centred ? L::kLeastNormal / 2 : 0).bits();
  const auto field = (x.bits() + half_octave) & V(L::kInfinity).bits();
  return {
      V::from_bits(x.bits() - field + V(1).bits()),
      V::from_bits((field >> L::kMantissaBits) | V(kRounder<V>).bits()) - (kRounder<V> + L::kBias)};
}

// Whether every lane is in [low, high), where low > 0. On the bits it takes two instructions.
template <class V>
SBNP_INLINE bool all_within(V x, typename V::Scalar low, typename V::Scalar high) {
  if constexpr (V::kDouble) {
    return all((x >= low) & (x < high));
  } else {
    using S = typename V::Single;
    typename S::Bits::Part farthest{};
    SBNP_UNROLL
    for (int i = 0; i < V::kParts; ++i) {
      const auto distance = (x.single(i).bits() - S(low).bits()).part[0];
      farthest = distance > farthest ? distance : farthest;  // which `select` would not fuse
    }
    return !any(typename S::Bits({}, farthest) >= S(high).bits() - S(low).bits());
  }
}

// x = mantissa 2^exponent. The exponent of 0, infinity and NaN is -infinity, infinity and NaN.
// `Normal` promises a normal number.
template <bool Centred = false, bool Normal = false, class V>
SBNP_INLINE Wide<V> split(V x) {
  using L = Limits<V>;
  // Floats are split only for their logs, and so are seldom negative.
  if (Normal || all_within(V::kDouble ? magnitude(x) : x, L::kLeastNormal, L::kInfinity)) [[likely]]
    return split_normal<Centred>(x);
  const V size = magnitude(x), infinity = L::kInfinity;
  const auto normal = size >= L::kLeastNormal;
  const Wide<V> parts = split_normal<Centred>(select(normal, x, x * 0x1p64));
  const V exponent = select(size == 0, -infinity, parts.exponent - select(normal, 0, V(64)));
  return {parts.mantissa, select(size < infinity, exponent, size)};
}

// e^r - 1, for r of at most log(2) / 2 in size: Taylor's series in double, and in float a minimax
// fit with a relative error of 2e-8.
template <class V>
SBNP_INLINE V expm1_small(V r) {
  V series;
  if constexpr (V::kDouble) {
    double coefficient = 1 / 6227020800.0;
    series = coefficient;
    SBNP_UNROLL
    for (int k = 13; k > 2; --k) series = series * r + (coefficient *= k);
  } else {
    series = (((r * 0.00138825178 + 0.00836653821) * r + 0.0416672006) * r + 0.166665435) * r +
             0.49999997;
  }
  return series * (r * r) + r;
}

// e^(x - n log 2) - 1, for the nearest n.
template <class V>
SBNP_INLINE V expm1_reduced(V x, V n) {
  return expm1_small((x - n * kLn2High) - n * kLn2Low);
}

// e^x is 0 or infinite well before this.
template <class V>
constexpr int kExpLimit = V::kDouble ? 750 : 110;

template <class V>
SBNP_INLINE V exp(V x) {
  x = at_most(at_least(x, -kExpLimit<V>), kExpLimit<V>);
  const V n = nearest_integer(x * (1 / kLn2));
  return scale(expm1_reduced(x, n) + 1, n);
}

// 2^x, where that is a normal number.
template <class V>
SBNP_INLINE V power_of_two(V x) {
  const V rounder = kRounder<V> + Limits<V>::kBias, biased = x + rounder;
  const V power = V::from_bits(biased.bits() << Limits<V>::kMantissaBits);
  return expm1_small((x - (biased - rounder)) * kLn2) * power + power;
}

// e^x and 1 - e^x, each to its own relative precision.
template <class V>
struct Exponential {
  V value, complement;
};

// For x <= 0. The power of two is formed 2^64 too large, so that subnormal results come out right.
template <class V>
SBNP_INLINE Exponential<V> exponential(V x) {
  const auto formula = []<class S>(S x) SBNP_INLINE_LAMBDA {
    x = at_least(x, -kExpLimit<S>);
    const S rounder = kRounder<S> + Limits<S>::kBias + 64;
    const S biased = x * (1 / kLn2) + rounder, n = biased - rounder, series = expm1_reduced(x, n);
    const S power = S::from_bits(biased.bits() << Limits<S>::kMantissaBits);
    const S value = (series * power + power) * 0x1p-64;
    return Exponential<S>{value, select(n == 0, -series, 1 - value)};
  };
  return by_short_slices(formula, x);
}

// log(1 + f) = 2 atanh(f / (2 + f)), for 1 + f in [0.7, 1.5]. The fit in float is good to 4e-9.
template <class V>
SBNP_INLINE V log1p_reduced(V f) {
  const V s = quotient(f, f + 2), square = s * s;
  V series;
  if constexpr (V::kDouble) {
    series = 2.0 / 21;
    SBNP_UNROLL
    for (int k = 9; k > 0; --k) series = series * square + 2.0 / (2 * k + 1);
  } else {
    series = (square * 0.303605616 + 0.399578243) * square + 0.666669488;
  }
  return f - s * (f - series * square);
}

// log x, from its centred parts. Near 1 it reads `x_minus_1`, which may be known better than x.
template <class V>
SBNP_INLINE V log_given(Wide<V> x, V x_minus_1) {
  return x.exponent * kLn2 + log1p_reduced(select(x.exponent == 0, x_minus_1, x.mantissa - 1));
}

// For x >= 0. `Normal` is as in `split`.
template <bool Normal = false, class V>
SBNP_INLINE V log_given(V x, V x_minus_1) {
  const auto formula = [](auto x, auto x_minus_1) SBNP_INLINE_LAMBDA {
    return log_given(split<true, Normal>(x), x_minus_1);
  };
  return by_short_slices(formula, x, x_minus_1);
}

template <bool Normal = false, class V>
SBNP_INLINE V log(V x) {
  const auto formula = [](auto x) SBNP_INLINE_LAMBDA {
    const auto [mantissa, n] = split<true, Normal>(x);
    return n * kLn2 + log1p_reduced(mantissa - 1);
  };
  return by_short_slices(formula, x);
}

template <class V>
SBNP_INLINE V log1p(V x) {
  return log_given(x + 1, x);
}

// For a finite x >= 0. A NaN gives a number.
template <class V>
SBNP_INLINE V log1p_of_finite(V x) {
  return log_given(split_normal<true>(x + 1), x);
}

// log(1 - e^x)
template <bool Normal = false, class V>
SBNP_INLINE V log_complement(Exponential<V> e) {
  if constexpr (Normal) return log_given<true>(e.complement, -e.value);
  return log_given(e.complement, -e.value);
}

// x, or NaN where it is outside [0, 1].
template <class V>
SBNP_INLINE V in_unit_interval(V x) {
  return select((x >= 0) & (x <= 1), x, Limits<V>::kNaN);
}

// The log of a fraction, or NaN where it is positive.
template <class V>
SBNP_INLINE V at_most_zero(V x) {
  return select(x <= 0, x, Limits<V>::kNaN);
}

// A parameter from its value or its log, or NaN where it is not positive and finite.
template <bool IsLog = false, class V>
SBNP_INLINE V positive(V x) {
  if constexpr (IsLog) x = exp(x);
  return select((x > 0) & (x < Limits<V>::kInfinity), x, Limits<V>::kNaN);
}

}  // namespace sbnp
