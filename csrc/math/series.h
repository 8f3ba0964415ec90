// The KL's series S(a, b) = -E[log(1 - v)] = sum over m of E[v^m] / m.
#pragma once

#include "math/gamma.h"
#include "math/kumaraswamy.h"

namespace sbnp {

template <class V>
struct Series {
  V value, by_log_a, by_log_b;
};

template <class V>
SBNP_OUTLINE Series<V> truncated_series(V a, V b, int terms) {
  const Shifted<V> shifted(b);
  const V inverse_a = reciprocal(a);
  V value = 0, by_z = 0, by_b = 0;
  for (int m = terms; m > 0; --m) {
    const V order = typename V::Scalar(m), z = order * inverse_a;
    const Moment<V> term = moment(z, shifted);
    const V size = term.factor * exponential(term.exponent).value * reciprocal(order);
    value = value + size;
    by_z = by_z + size * (z * term.by_z);
    by_b = by_b + size * term.by_b;
  }
  return {value, -by_z, by_b * b};
}

// The layout of the tables that csrc/table/build.py writes.
template <class T>
struct SeriesTable {
  static constexpr int kFirstOctave = -20, kOctaves = 48, kDegree = sizeof(T) == 8 ? 13 : 7;
  static constexpr T kLeast = 1.0 / (1 << -kFirstOctave);
  static constexpr T kGreatest =
      (1 << (kFirstOctave + kOctaves)) * (1 - std::numeric_limits<T>::epsilon() / 2);
  static constexpr int kChunk = 16 / sizeof(T);
  static constexpr int kCellSize =
      ((kDegree + 1) * (kDegree + 2) / 2 + kChunk - 1) / kChunk * kChunk;
  static constexpr int kSize = kOctaves * kOctaves * kCellSize;
};

// Each lane's cell, read 16 bytes at a time. The backends define it.
template <class V>
struct TableCells;

// A positive, normal number as 2^(exponent + 1/2 + offset), where |offset| <= 1/2.
template <class V>
struct Octave {
  V exponent, offset;

  Octave() = default;
  SBNP_INLINE explicit Octave(V x) {
    const Wide<V> parts = split_normal<false>(x);
    exponent = parts.exponent;
    offset = log1p_reduced(parts.mantissa * 0.707106781186547524401 - 1) * (1 / kLn2);
  }
};

// One nested Horner pass gives the cell's polynomial and both of its slopes.
template <class V>
SBNP_INLINE Series<V> tabulated_series(const Octave<V>& a, const Octave<V>& b) {
  using Table = SeriesTable<typename V::Scalar>;
  constexpr int kFirstCell = Table::kFirstOctave * (Table::kOctaves + 1);
  const V x = a.offset, y = b.offset;
  TableCells<V> cells((a.exponent * Table::kOctaves + b.exponent) * Table::kCellSize -
                      kFirstCell * Table::kCellSize);
  V chunk[Table::kChunk], centre = 0, p = 0, p_x = 0, p_y = 0;
  SBNP_UNROLL
  for (int row = 0; row <= Table::kDegree; ++row) {
    V q = 0, q_x = 0;
    SBNP_UNROLL
    for (int i = 0; i <= row; ++i) {
      const int index = row * (row + 1) / 2 + i;
      if (index % Table::kChunk == 0) cells.load(index, chunk);
      const V coefficient = chunk[index % Table::kChunk];
      if (i > 0) q_x = i == 1 ? q : q_x * x + q;
      if (i == Table::kDegree) centre = coefficient;
      q = i == 0 ? coefficient : i == Table::kDegree ? q * x : q * x + coefficient;
    }
    p_y = p_y * y + p;
    p_x = p_x * y + q_x;
    p = p * y + q;
  }
  const V value = centre * power_of_two(p);
  return {value, value * p_x, value * p_y};
}

}  // namespace sbnp
