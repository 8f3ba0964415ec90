// A pack with its derivative along one direction. The KL's formulas run on it unchanged, which
// differentiates their slopes once more.
#pragma once

#include "math/series.h"

namespace sbnp {

template <class N>
concept Number = std::is_arithmetic_v<N>;

template <class V>
struct Dual {
  using Scalar = typename V::Scalar;
  using Flags = typename V::Flags;
  static constexpr bool kDouble = V::kDouble;
  static constexpr int kSize = V::kSize;

  V value, tangent;

  Dual() = default;
  SBNP_INLINE Dual(V value, V tangent) : value(value), tangent(tangent) {}
  SBNP_INLINE Dual(Scalar constant) : value(constant), tangent(0) {}

  friend SBNP_INLINE Dual operator-(Dual x) { return {-x.value, -x.tangent}; }
  friend SBNP_INLINE Dual operator+(Dual x, Dual y) {
    return {x.value + y.value, x.tangent + y.tangent};
  }
  friend SBNP_INLINE Dual operator-(Dual x, Dual y) { return x + -y; }
  friend SBNP_INLINE Dual operator*(Dual x, Dual y) {
    return {x.value * y.value, x.tangent * y.value + x.value * y.tangent};
  }
  friend SBNP_INLINE Dual operator/(Dual x, Dual y) {
    const V result = x.value / y.value;
    return {result, (x.tangent - result * y.tangent) / y.value};
  }
  friend SBNP_INLINE Dual quotient(Dual x, Dual y) {
    const V result = quotient(x.value, y.value);
    return {result, quotient(x.tangent - result * y.tangent, y.value)};
  }
  friend SBNP_INLINE Dual reciprocal(Dual x) {
    const V result = reciprocal(x.value);
    return {result, -(x.tangent * result) * result};
  }
  // These spare the arithmetic on a constant's tangent of zero.
  template <Number N>
  friend SBNP_INLINE Dual operator+(Dual x, N y) {
    return {x.value + y, x.tangent};
  }
  template <Number N>
  friend SBNP_INLINE Dual operator-(Dual x, N y) {
    return {x.value - y, x.tangent};
  }
  template <Number N>
  friend SBNP_INLINE Dual operator*(Dual x, N y) {
    return {x.value * y, x.tangent * y};
  }

#define SBNP_COMPARISON(op) \
  friend SBNP_INLINE Flags operator op(Dual x, Dual y) { return x.value op y.value; }
  // clang-format off
  SBNP_COMPARISON(<) SBNP_COMPARISON(>) SBNP_COMPARISON(>=) SBNP_COMPARISON(==)
#undef SBNP_COMPARISON
  friend SBNP_INLINE Flags operator!=(Dual x, Dual y) {
    return (x.value != y.value) | (x.tangent != y.tangent);
  }
  // clang-format on

  friend SBNP_INLINE Dual select(Flags flags, Dual yes, Dual no) {
    return {select(flags, yes.value, no.value), select(flags, yes.tangent, no.tangent)};
  }
  friend SBNP_INLINE Dual at_least(Dual x, Dual low) { return select(x < low, low, x); }
  friend SBNP_INLINE Dual at_most(Dual x, Dual high) { return select(x > high, high, x); }
};

// These take the place of the forms in math/elementary.h, which work on bits.
template <class V>
SBNP_INLINE Dual<V> exp(Dual<V> x) {
  const V value = exp(x.value);
  return {value, value * x.tangent};
}

template <class V>
SBNP_INLINE Dual<V> power_of_two(Dual<V> x) {
  const V value = power_of_two(x.value);
  return {value, value * x.tangent * kLn2};
}

template <class V>
SBNP_INLINE Exponential<Dual<V>> exponential(Dual<V> x) {
  const Exponential<V> e = exponential(x.value);
  const V tangent = chain(e.value, x.tangent);
  return {{e.value, tangent}, {e.complement, -tangent}};
}

template <class V>
SBNP_INLINE Dual<V> log(Dual<V> x) {
  return {log(x.value), x.tangent / x.value};
}

template <class V>
SBNP_INLINE Dual<V> log_given(Dual<V> x, Dual<V> x_minus_1) {
  return {log_given(x.value, x_minus_1.value), quotient(x.tangent, x.value)};
}

template <class V>
SBNP_INLINE Dual<V> log1p_of_finite(Dual<V> x) {
  return {log1p_of_finite(x.value), quotient(x.tangent, x.value + 1)};
}

template <class V>
struct Octave<Dual<V>> {
  Dual<V> exponent, offset;

  Octave() = default;
  SBNP_INLINE explicit Octave(Dual<V> x) {
    const Octave<V> plain(x.value);
    exponent = {plain.exponent, 0};
    offset = {plain.offset, quotient(x.tangent, x.value) * (1 / kLn2)};
  }
};

template <class V>
struct TableCells<Dual<V>> {
  static constexpr int kChunk = SeriesTable<typename V::Scalar>::kChunk;
  TableCells<V> cells;

  SBNP_INLINE explicit TableCells(Dual<V> first) : cells(first.value) {}

  SBNP_INLINE void load(int index, Dual<V> (&chunk)[kChunk]) {
    V values[kChunk];
    cells.load(index, values);
    SBNP_UNROLL
    for (int i = 0; i < kChunk; ++i) chunk[i] = {values[i], 0};
  }
};

}  // namespace sbnp
