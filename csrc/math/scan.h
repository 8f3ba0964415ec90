// Scans along rows that lie end to end in a run of packs. A "pack" here is a pack on the CPU and a
// warp on the GPU; the backends say how to move values between its lanes, in Lanes<V>.
#pragma once

#include "math/elementary.h"

namespace sbnp {

// Wide arithmetic keeps the exponent apart, so no order of multiplication overflows.
template <class V>
SBNP_INLINE Wide<V> operator*(Wide<V> x, Wide<V> y) {
  return {x.mantissa * y.mantissa, x.exponent + y.exponent};
}

template <class V>
SBNP_INLINE Wide<V> operator+(Wide<V> x, Wide<V> y) {
  // A finite common exponent, since zeros and infinities have infinite ones.
  const V common = at_most(at_least(at_least(x.exponent, y.exponent), -0x1p60), 0x1p60);
  return {scale(x.mantissa, x.exponent - common) + scale(y.mantissa, y.exponent - common), common};
}

template <class V>
SBNP_INLINE V narrow(Wide<V> x) {
  return scale(x.mantissa, x.exponent);
}

// What is scanned is an array of packs with an associative `then`.
template <class V>
struct Sum {
  V part[1];
  static SBNP_INLINE Sum identity() { return {0}; }
  SBNP_INLINE Sum then(Sum next) const { return {part[0] + next.part[0]}; }
  SBNP_INLINE V value() const { return part[0]; }
};

template <class V>
struct Product {
  V part[1];
  static SBNP_INLINE Product identity() { return {1}; }
  SBNP_INLINE Product then(Product next) const { return {part[0] * next.part[0]}; }
  SBNP_INLINE V value() const { return part[0]; }
};

// The map h -> slope h + offset. Its value is what it makes of 0.
template <class V>
struct Affine {
  V part[2];
  static SBNP_INLINE Affine identity() { return {1, 0}; }
  SBNP_INLINE Affine then(Affine next) const {
    return {part[0] * next.part[0], part[1] * next.part[0] + next.part[1]};
  }
  SBNP_INLINE V value() const { return part[1]; }
};

template <class V>
struct WideProduct {
  V part[2];
  static SBNP_INLINE WideProduct of(Wide<V> x) { return {x.mantissa, x.exponent}; }
  static SBNP_INLINE WideProduct identity() { return {1, 0}; }
  SBNP_INLINE WideProduct then(WideProduct next) const { return of(value() * next.value()); }
  SBNP_INLINE Wide<V> value() const { return {part[0], part[1]}; }
};

template <class V>
struct WideAffine {
  V part[4];
  static SBNP_INLINE WideAffine of(Wide<V> slope, Wide<V> offset) {
    return {slope.mantissa, slope.exponent, offset.mantissa, offset.exponent};
  }
  static SBNP_INLINE WideAffine identity() { return {1, 0, 1, -Limits<V>::kInfinity}; }
  SBNP_INLINE WideAffine then(WideAffine next) const {
    return of(slope() * next.slope(), value() * next.slope() + next.value());
  }
  SBNP_INLINE Wide<V> slope() const { return {part[0], part[1]}; }
  SBNP_INLINE Wide<V> value() const { return {part[2], part[3]}; }
};

// What one pack hands to the next. Mantissas grow by at most 2^65 within a pack of 64.
template <class M>
SBNP_INLINE M renormalised(M x) {
  return x;
}

template <class V>
SBNP_INLINE Wide<V> renormalised(Wide<V> x) {
  const Wide<V> parts = split(x.mantissa);
  return {parts.mantissa, parts.exponent + x.exponent};
}

template <class V>
SBNP_INLINE WideProduct<V> renormalised(WideProduct<V> x) {
  return WideProduct<V>::of(renormalised(x.value()));
}

template <class V>
SBNP_INLINE WideAffine<V> renormalised(WideAffine<V> x) {
  return WideAffine<V>::of({1, 0}, renormalised(x.value()));
}

template <class V>
struct Lanes;

enum Direction { kForward = 1, kBackward = -1 };

// Where a pack's lanes stand in their rows.
template <class V>
struct Place {
  V before, after;  // how many elements of the row; rounded beyond 2^24, but exact near its ends
  int64_t length;
  bool across;   // the lanes are one position of different rows
  bool leading;  // the rows belong to the first sample
};

template <class M>
struct Scanned {
  M inclusive, exclusive;
};

// Scans one pack after another, in direction D.
//
// A pack of several registers is first dealt out so that each lane holds a block of neighbours.
// Blocks are scanned without moving data, and only their totals are scanned across lanes.
template <class V, template <class> class M, Direction D>
class Scan {
 public:
  M<V> carry = M<V>::identity();

  SBNP_INLINE Scanned<M<V>> operator()(M<V> x, const Place<V>& at) {
    if (at.across) {
      const M<V> incoming = carry;
      carry = renormalised(incoming.then(x));
      return {carry, incoming};
    }
    // The j-th of each block in the scan's order, and how far it is from the start of its row.
    const Blocks blocks = deal(x);
    const V distances = Lanes<V>::deal(D == kForward ? at.before : at.after);
    M<S> item[kBlock];
    S distance[kBlock];
    SBNP_UNROLL
    for (int j = 0; j < kBlock; ++j) {
      distance[j] = single(distances, order(j));
      item[j] = get(blocks, order(j));
      if (j > 0) item[j] = choose(distance[j] > 0, item[j - 1].then(item[j]), item[j]);
    }

    const M<S> incoming = get(carry, 0);
    const S lane = D == kForward ? Lanes<S>::index() : (kLanes - 1) - Lanes<S>::index();
    const S last_distance = distance[kBlock - 1];
    M<S> total =
        double_reach<1>(item[kBlock - 1], at_most(last_distance, lane * kBlock), at.length);
    total = choose(last_distance >= (lane + 1) * kBlock, incoming.then(total), total);
    M<S> outgoing;
    SBNP_UNROLL
    for (int i = 0; i < kParts; ++i) {
      outgoing.part[i] = Lanes<S>::template spread<D == kForward ? kLanes - 1 : 0>(total.part[i]);
    }
    outgoing = renormalised(outgoing);
    SBNP_UNROLL
    for (int j = 0; j < kBlock; ++j) put(outgoing, carry, j);

    const M<S> before_block = choose(lane == 0, incoming, shifted<1>(total));
    M<S> running = before_block;
    Scanned<M<V>> result;
    SBNP_UNROLL
    for (int j = 0; j < kBlock; ++j) {
      put(choose(distance[j] == 0, M<S>::identity(), running), result.exclusive, order(j));
      running =
          j == kBlock - 1 ? total : choose(distance[j] > j, before_block.then(item[j]), item[j]);
      put(running, result.inclusive, order(j));
    }
    return {collect(result.inclusive), collect(result.exclusive)};
  }

 private:
  using S = typename V::Single;
  using Blocks = M<V>;
  static constexpr int kBlock = V::kParts, kLanes = Lanes<S>::kCount;
  static constexpr int kParts = sizeof(M<V>) / sizeof(V);

  static SBNP_INLINE constexpr int order(int j) { return D == kForward ? j : kBlock - 1 - j; }
  static SBNP_INLINE S single(V x, int j) { return {{}, x.part[j]}; }

  static SBNP_INLINE M<S> get(const M<V>& x, int j) {
    M<S> item;
    SBNP_UNROLL
    for (int i = 0; i < kParts; ++i) item.part[i] = single(x.part[i], j);
    return item;
  }

  static SBNP_INLINE void put(M<S> item, M<V>& x, int j) {
    SBNP_UNROLL
    for (int i = 0; i < kParts; ++i) x.part[i].part[j] = item.part[i].part[0];
  }

  static SBNP_INLINE Blocks deal(M<V> x) {
    SBNP_UNROLL
    for (int i = 0; i < kParts; ++i) x.part[i] = Lanes<V>::deal(x.part[i]);
    return x;
  }

  static SBNP_INLINE M<V> collect(Blocks x) {
    SBNP_UNROLL
    for (int i = 0; i < kParts; ++i) x.part[i] = Lanes<V>::collect(x.part[i]);
    return x;
  }

  // A select and not a neutral element, so that a NaN never crosses into another row.
  static SBNP_INLINE M<S> choose(typename S::Flags flags, M<S> yes, M<S> no) {
    SBNP_UNROLL
    for (int i = 0; i < kParts; ++i) no.part[i] = select(flags, yes.part[i], no.part[i]);
    return no;
  }

  template <int Step>
  static SBNP_INLINE M<S> shifted(M<S> x) {
    SBNP_UNROLL
    for (int i = 0; i < kParts; ++i) x.part[i] = Lanes<S>::template shift<D * Step>(x.part[i]);
    return x;
  }

  // Hillis and Steele's scan. `reach` counts the earlier elements of the row that are in the pack.
  template <int Step>
  static SBNP_INLINE M<S> double_reach(M<S> x, S reach, int64_t length) {
    if constexpr (Step < kLanes) {
      if (Step * kBlock < length) {
        x = choose(reach >= Step * kBlock, shifted<Step>(x).then(x), x);
        x = double_reach<2 * Step>(x, reach, length);
      }
    }
    return x;
  }
};

// A forward sum of non-positive terms that does not drift over thousands of packs: the bulk is set
// aside, and only its rounding error is carried on, as in Kahan's summation.
template <class V>
class SteadySum {
 public:
  SBNP_INLINE Scanned<V> operator()(V x, const Place<V>& at) {
    const Scanned<Sum<V>> recent = scan_({x}, at);
    const Scanned<V> result{settled_ + recent.inclusive.value(),
                            settled_ + recent.exclusive.value()};
    if (at.length > kLongRow) {
      V& carried = scan_.carry.part[0];
      const V total = settled_ + carried;
      carried = select(total > -Limits<V>::kInfinity, carried - (total - settled_), 0);
      settled_ = total;
    }
    return result;
  }

 private:
  static constexpr int64_t kLongRow =
      1024;  // no tile is larger, so such a row has its packs to itself
  Scan<V, Sum, kForward> scan_;
  V settled_ = 0;
};

}  // namespace sbnp
