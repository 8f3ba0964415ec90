// Packs of this build's widest registers, and all that depends on the instruction set.
#pragma once

#ifdef __SSE2__
#include <immintrin.h>
#endif

#include "math/monoids.h"
#include "math/philox.h"
#include "math/series.h"

namespace sbnp {

#if defined(__AVX512F__)
constexpr int kRegisterBytes = 64;
#define SBNP_X86(name) _mm512_##name
#elif defined(__AVX2__)
constexpr int kRegisterBytes = 32;
#define SBNP_X86(name) _mm256_##name
#else
constexpr int kRegisterBytes = 16;
#define SBNP_X86(name) _mm_##name
#endif

template <class T, int Width>
struct Register {
  typedef T type __attribute__((vector_size(Width * sizeof(T))));
  static constexpr bool kIsWidest = Width * sizeof(T) == kRegisterBytes;

  // Compilers make a comparison and a blend of the portable form.
  static SBNP_INLINE type at_least(type x, type low) {
#ifdef __SSE2__
    if constexpr (kIsWidest && sizeof(T) == 4) return SBNP_X86(max_ps)(low, x);
    if constexpr (kIsWidest && sizeof(T) == 8) return SBNP_X86(max_pd)(low, x);
#endif
    return low > x ? low : x;
  }
  static SBNP_INLINE type at_most(type x, type high) {
#ifdef __SSE2__
    if constexpr (kIsWidest && sizeof(T) == 4) return SBNP_X86(min_ps)(high, x);
    if constexpr (kIsWidest && sizeof(T) == 8) return SBNP_X86(min_pd)(high, x);
#endif
    return high < x ? high : x;
  }
  static SBNP_INLINE type quotient(type x, type y) { return x / y; }
};

template <class T, int Registers>
using CpuPack = PackOf<T, kRegisterBytes / sizeof(T), Registers>;

template <class To, class From>
SBNP_INLINE To converted(From x) {
#ifdef __AVX2__
  // GCC would widen it in halves.
  if constexpr (sizeof(To) > sizeof(From) && sizeof(To) == 32) return _mm256_cvtps_pd(x);
  if constexpr (sizeof(To) > sizeof(From) && sizeof(To) == 64) return SBNP_X86(cvtps_pd)(x);
#endif
  return __builtin_convertvector(x, To);
}

// These two convert, if the elements in memory are not the pack's.
template <class V, class E>
SBNP_INLINE V load(const E* from) {
  constexpr int kWidth = V::kSize / V::kParts;
  V x;
  SBNP_UNROLL
  for (int i = 0; i < V::kParts; ++i) {
    typename Register<E, kWidth>::type part;
    memcpy(&part, from + i * kWidth, sizeof part);
    x.part[i] = converted<typename V::Part>(part);
  }
  return x;
}

template <class V, class E>
SBNP_INLINE void store(V x, E* to) {
  constexpr int kWidth = V::kSize / V::kParts;
  SBNP_UNROLL
  for (int i = 0; i < V::kParts; ++i) {
    const auto part = converted<typename Register<E, kWidth>::type>(x.part[i]);
    memcpy(to + i * kWidth, &part, sizeof part);
  }
}

// Lane j of the result is lane Pick(j) of x followed by y.
template <auto Pick, class R, int... J>
SBNP_INLINE R shuffle(R x, R y, std::integer_sequence<int, J...>) {
#ifdef __clang__
  return __builtin_shufflevector(x, y, Pick(J)...);
#else
  return __builtin_shuffle(x, y, decltype(x < y){Pick(J)...});
#endif
}

template <auto Pick, class R>
SBNP_INLINE R shuffle(R x, R y) {
  return shuffle<Pick>(x, y, std::make_integer_sequence<int, sizeof x / sizeof x[0]>());
}

// How values move between the lanes of a pack.
template <class V>
struct Lanes;

template <class T, int Width, int... I>
struct Lanes<Pack<T, Width, I...>> {
  using V = Pack<T, Width, I...>;
  static constexpr int kCount = V::kSize, kParts = V::kParts;

  static SBNP_INLINE V index() {
    return {typename V::FromParts{},
            (iota(std::make_integer_sequence<int, Width>()) + T(I * Width))...};
  }

  // Lane j of one register gets lane j - Step. What enters at the edge is unspecified.
  template <int Step>
  static SBNP_INLINE V shift(V x) {
    return {{}, shuffle<from<(Width - Step) % Width>>(x.part[0], x.part[0])};
  }

  template <int Lane>
  static SBNP_INLINE V spread(V x) {
    return {{}, shuffle<only<Lane>>(x.part[0], x.part[0])};
  }

  // Moves element kParts j + i to lane j of register i, by separating even from odd elements.
  static SBNP_INLINE V deal(V x) {
    if constexpr (Width == 4 && kParts == 4 && sizeof(T) == 8) return transposed(x);
    SBNP_UNROLL
    for (int size = 1; size < kParts; size *= 2) {
      x = {{},
           shuffle<unzip<2 * I / kParts>>(x.part[2 * I % kParts], x.part[(2 * I + 1) % kParts])...};
    }
    return x;
  }

  // The inverse of deal.
  static SBNP_INLINE V collect(V x) {
    if constexpr (Width == 4 && kParts == 4 && sizeof(T) == 8) return transposed(x);
    SBNP_UNROLL
    for (int size = 1; size < kParts; size *= 2) {
      x = {{}, shuffle<zip<I % 2>>(x.part[I / 2], x.part[I / 2 + kParts / 2])...};
    }
    return x;
  }

 private:
  // Both of those, for four doubles in each of four registers, in shuffles that AVX2 has.
  static SBNP_INLINE V transposed(V x) {
    x = {{}, shuffle<pair<I % 2>>(x.part[I / 2 * 2], x.part[I / 2 * 2 + 1])...};
    return {{}, shuffle<halves<I / 2>>(x.part[I % 2], x.part[I % 2 + 2])...};
  }
  template <int Odd>
  static constexpr int pair(int j) {
    return j / 2 * 2 + Odd + j % 2 * Width;
  }
  template <int High>
  static constexpr int halves(int j) {
    return High * 2 + j % 2 + j / 2 * Width;
  }
  template <int Odd>
  static constexpr int unzip(int j) {
    return 2 * j + Odd;
  }
  template <int High>
  static constexpr int zip(int j) {
    return High * Width / 2 + j / 2 + j % 2 * Width;
  }
  template <int First>
  static constexpr int from(int j) {
    return First + j;
  }
  template <int Lane>
  static constexpr int only(int) {
    return Lane;
  }
  template <int... J>
  static SBNP_INLINE typename V::Part iota(std::integer_sequence<int, J...>) {
    return typename V::Part{T(J)...};
  }
};

template <class R, int... I>
SBNP_INLINE bool any(Mask<R, I...> flags) {
  const R merged = (flags.part[I] | ...);
#ifdef __AVX2__
  if constexpr (sizeof(R) == 32) {
    return _mm256_movemask_epi8(__m256i(merged));
  } else {
    return _mm512_test_epi32_mask(__m512i(merged), __m512i(merged));
  }
#else
  const auto halves = Register<uint64_t, 2>::type(merged);
  return halves[0] | halves[1];
#endif
}

#ifdef __AVX512F__
// There are instructions for these.
template <int... I>
SBNP_INLINE Pack<float, 16, I...> scale(Pack<float, 16, I...> x, Pack<float, 16, I...> n) {
  return {{}, _mm512_scalef_ps(x.part[I], n.part[I])...};
}

template <int... I>
SBNP_INLINE Pack<double, 8, I...> scale(Pack<double, 8, I...> x, Pack<double, 8, I...> n) {
  return {{}, _mm512_scalef_pd(x.part[I], n.part[I])...};
}

template <bool Centred>
constexpr auto kInterval = Centred ? _MM_MANT_NORM_p75_1p5 : _MM_MANT_NORM_1_2;

template <bool Centred = false, bool Normal = false, int... I>
SBNP_INLINE Wide<Pack<float, 16, I...>> split(Pack<float, 16, I...> x) {
  using V = Pack<float, 16, I...>;
  const V mantissa{{}, _mm512_getmant_ps(x.part[I], kInterval<Centred>, _MM_MANT_SIGN_src)...};
  const V exponent{{}, _mm512_getexp_ps(x.part[I])...};
  return {mantissa, Centred ? exponent - V{{}, _mm512_getexp_ps(mantissa.part[I])...} : exponent};
}

template <bool Centred = false, bool Normal = false, int... I>
SBNP_INLINE Wide<Pack<double, 8, I...>> split(Pack<double, 8, I...> x) {
  using V = Pack<double, 8, I...>;
  const V mantissa{{}, _mm512_getmant_pd(x.part[I], kInterval<Centred>, _MM_MANT_SIGN_src)...};
  const V exponent{{}, _mm512_getexp_pd(x.part[I])...};
  return {mantissa, Centred ? exponent - V{{}, _mm512_getexp_pd(mantissa.part[I])...} : exponent};
}
#endif

using WordRegister = Register<uint32_t, kRegisterBytes / 4>::type;
using PairRegister = Register<uint64_t, kRegisterBytes / 8>::type;

// The even words times a factor. Compilers do not find the one instruction that does it.
SBNP_INLINE WordRegister multiply_even(WordRegister x, uint32_t factor) {
#ifdef __SSE2__
  using Integers = Register<long long, kRegisterBytes / 8>::type;
  return WordRegister(SBNP_X86(mul_epu32)(Integers(x), Integers{} + factor));
#else
  return WordRegister((PairRegister(x) & 0xFFFFFFFF) * factor);
#endif
}

// Word `Half` of each 64-bit product, from the even and the odd products in turn.
template <int Half>
constexpr int product_word(int j) {
  return j / 2 * 2 + Half + j % 2 * (kRegisterBytes / 4);
}

template <int Width, int... I>
SBNP_INLINE Product64<Pack<uint32_t, Width, I...>> multiply_wide(Pack<uint32_t, Width, I...> x,
                                                                 uint32_t factor) {
  const WordRegister even[] = {multiply_even(x.part[I], factor)...};
  const WordRegister odd[] = {
      multiply_even(WordRegister(PairRegister(x.part[I]) >> 32), factor)...};
  return {{{}, shuffle<product_word<1>>(even[I], odd[I])...},
          {{}, shuffle<product_word<0>>(even[I], odd[I])...}};
}

}  // namespace sbnp
