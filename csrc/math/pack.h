// The number type of every formula: several SIMD registers on a CPU, several scalars in a GPU
// thread. Holding several interleaves their dependency chains, which are long in these formulas.
#pragma once

#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#ifdef __CUDACC__
#define SBNP_INLINE __device__ __forceinline__
#define SBNP_OUTLINE __device__ __noinline__
#define SBNP_INLINE_LAMBDA
#define SBNP_UNROLL _Pragma("unroll")
#else
#ifndef SBNP_INLINE  // sanitized builds do without, and compile several times faster
#define SBNP_INLINE inline __attribute__((always_inline))
#endif
#define SBNP_OUTLINE __attribute__((noinline))
#define SBNP_INLINE_LAMBDA __attribute__((always_inline))
#define SBNP_UNROLL _Pragma("GCC unroll 16")
#endif

namespace sbnp {

template <class To, class From>
SBNP_INLINE To bits_as(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

// A register of `Width` lanes. The CPU backend supplies the widths above 1.
template <class T, int Width>
struct Register;
template <class T>
struct Register<T, 1> {
  using type = T;
  // These two keep a NaN in x.
  static SBNP_INLINE T at_least(T x, T low) { return low > x ? low : x; }
  static SBNP_INLINE T at_most(T x, T high) { return high < x ? high : x; }
  static SBNP_INLINE T quotient(T x, T y) { return x / y; }
};

template <class R, int... I>
struct Mask {
  R part[sizeof...(I)];

  friend SBNP_INLINE Mask operator&(Mask x, Mask y) { return {{R(x.part[I] & y.part[I])...}}; }
  friend SBNP_INLINE bool all(Mask x) { return !any(Mask<R, 0>{{R(!(x.part[I] & ...))}}); }
  friend SBNP_INLINE Mask operator|(Mask x, Mask y) { return {{R(x.part[I] | y.part[I])...}}; }
  friend SBNP_INLINE Mask operator!(Mask x) { return {{R(!x.part[I])...}}; }
};

template <int... I>
SBNP_INLINE bool any(Mask<bool, I...> flags) {
  return (flags.part[I] | ...);
}

// Scalars convert to a pack implicitly, so a literal in a formula never widens float to double.
template <class T, int Width, int... I>
struct Pack {
  using Scalar = T;
  using Part = typename Register<T, Width>::type;
  using Flags = Mask<decltype(Part{} < Part{}), I...>;
  using Bits = Pack<std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>, Width, I...>;
  using Single = Pack<T, Width, 0>;
  struct FromParts {};
  static constexpr int kParts = sizeof...(I), kSize = Width * kParts;
  static constexpr bool kDouble = sizeof(T) == 8;

  Part part[sizeof...(I)];

  Pack() = default;
  SBNP_INLINE Pack(T value) : part{((void)I, value - Part{})...} {}
  template <class... Parts>
  SBNP_INLINE Pack(FromParts, Parts... parts) : part{Part(parts)...} {}

#define SBNP_BINARY(op)                                 \
  friend SBNP_INLINE Pack operator op(Pack x, Pack y) { \
    return {FromParts{}, (x.part[I] op y.part[I])...};  \
  }
#define SBNP_COMPARISON(op) \
  friend SBNP_INLINE Flags operator op(Pack x, Pack y) { return {{(x.part[I] op y.part[I])...}}; }
  // clang-format off
  SBNP_BINARY(+) SBNP_BINARY(-) SBNP_BINARY(*) SBNP_BINARY(/)
  SBNP_BINARY(&) SBNP_BINARY(|) SBNP_BINARY(^)
  SBNP_COMPARISON(<) SBNP_COMPARISON(<=) SBNP_COMPARISON(>) SBNP_COMPARISON(>=)
  SBNP_COMPARISON(==) SBNP_COMPARISON(!=)
#undef SBNP_BINARY
#undef SBNP_COMPARISON
  friend SBNP_INLINE Pack operator-(Pack x) { return {FromParts{}, -x.part[I]...}; }
  // clang-format on
  friend SBNP_INLINE Pack operator<<(Pack x, int n) { return {FromParts{}, (x.part[I] << n)...}; }
  friend SBNP_INLINE Pack operator>>(Pack x, int n) { return {FromParts{}, (x.part[I] >> n)...}; }

  friend SBNP_INLINE Pack select(Flags flags, Pack yes, Pack no) {
    return {FromParts{}, (flags.part[I] ? yes.part[I] : no.part[I])...};
  }
  friend SBNP_INLINE Pack at_least(Pack x, Pack low) {
    return {FromParts{}, Register<T, Width>::at_least(x.part[I], low.part[I])...};
  }
  friend SBNP_INLINE Pack at_most(Pack x, Pack high) {
    return {FromParts{}, Register<T, Width>::at_most(x.part[I], high.part[I])...};
  }

  // x / y to 2 ulp, where y and 1 / y are not subnormal. On a GPU it takes a fifth of the work.
  friend SBNP_INLINE Pack quotient(Pack x, Pack y) {
    return {FromParts{}, Register<T, Width>::quotient(x.part[I], y.part[I])...};
  }
  friend SBNP_INLINE Pack reciprocal(Pack x) { return quotient(Pack(1), x); }

  SBNP_INLINE Single single(int index) const { return {{}, part[index]}; }

  SBNP_INLINE Bits bits() const {
    return {typename Bits::FromParts{}, bits_as<typename Bits::Part>(part[I])...};
  }
  static SBNP_INLINE Pack from_bits(Bits x) { return {FromParts{}, bits_as<Part>(x.part[I])...}; }
};

template <class T, int Width, int... I>
Pack<T, Width, I...> pack_type(std::integer_sequence<int, I...>);

template <class T, int Width, int Parts>
using PackOf = decltype(pack_type<T, Width>(std::make_integer_sequence<int, Parts>()));

template <class V>
struct Limits {
  using Of = std::numeric_limits<typename V::Scalar>;
  static constexpr auto kInfinity = Of::infinity(), kNaN = Of::quiet_NaN(),
                        kEpsilon = Of::epsilon(), kLeastNormal = Of::min(),
                        kLeast = Of::denorm_min(), kGreatest = Of::max();
  static constexpr int kMantissaBits = Of::digits - 1, kBias = Of::max_exponent - 1;
};

// A cotangent times a slope, where an unused output stays harmless even if its slope is infinite.
template <class V>
SBNP_INLINE V chain(V cotangent, V slope) {
  return select(cotangent == 0, 0, cotangent * slope);
}

}  // namespace sbnp
