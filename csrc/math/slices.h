// Runs a formula on a few parts of its packs at a time, so that its temporaries stay in registers.
// A group is a pack, or a struct of packs that is a template over their type.
#pragma once

#include "math/pack.h"

namespace sbnp {

// Pack number `index` of a group.
template <class V, class Group>
SBNP_INLINE auto& operand_of(Group& group, int index) {
  constexpr bool kConst = std::is_const_v<Group>;
  using Byte = std::conditional_t<kConst, const char, char>;
  using Field = std::conditional_t<kConst, const V, V>;
  return *reinterpret_cast<Field*>(reinterpret_cast<Byte*>(&group) + index * sizeof(V));
}

// A group's pack, and the same group with another number of parts in each.
template <class Group>
struct PacksOf;

template <class T, int Width, int... I>
struct PacksOf<Pack<T, Width, I...>> {
  using V = Pack<T, Width, I...>;
  template <int Parts>
  using Resized = PackOf<T, Width, Parts>;
};

template <template <class> class Struct, class Field>
struct PacksOf<Struct<Field>> {
  using V = typename PacksOf<Field>::V;
  template <int Parts>
  using Resized = Struct<typename PacksOf<Field>::template Resized<Parts>>;
};

template <int Parts, class Group>
using Resized = typename PacksOf<Group>::template Resized<Parts>;

template <int Parts, class From, class To>
SBNP_INLINE void copy_parts(const From& from, int from_part, To& to, int to_part) {
  using V = typename PacksOf<From>::V;
  using W = typename PacksOf<To>::V;
  SBNP_UNROLL
  for (int i = 0; i < int(sizeof from / sizeof(V)); ++i) {
    SBNP_UNROLL
    for (int j = 0; j < Parts; ++j) {
      operand_of<W>(to, i).part[to_part + j] = operand_of<V>(from, i).part[from_part + j];
    }
  }
}

template <int Parts, class Group>
SBNP_INLINE Resized<Parts, Group> slice(const Group& group, int first) {
  Resized<Parts, Group> part;
  copy_parts<Parts>(group, first, part, 0);
  return part;
}

// formula(groups...), taken `Parts` parts at a time.
template <int Parts, class Formula, class First, class... Others>
SBNP_INLINE auto by_slices(Formula formula, const First& first, const Others&... others) {
  constexpr int kWhole = PacksOf<First>::V::kParts;
  if constexpr (Parts >= kWhole) {
    return formula(first, others...);
  } else {
    Resized<kWhole, decltype(formula(slice<Parts>(first, 0), slice<Parts>(others, 0)...))> result;
    SBNP_UNROLL
    for (int j = 0; j < kWhole; j += Parts) {
      copy_parts<Parts>(formula(slice<Parts>(first, j), slice<Parts>(others, j)...), 0, result, j);
    }
    return result;
  }
}

// The parts that a long formula takes at once. A GPU thread has the registers for one element.
template <class Group, class V = typename PacksOf<Group>::V>
constexpr int kLongSlice = V::kSize == V::kParts ? 1 : V::kParts;

// For an exponential, a log or a polynomial. Below AVX-512, a CPU has 16 registers.
template <class Formula, class First, class... Others>
SBNP_INLINE auto by_short_slices(Formula formula, const First& first, const Others&... others) {
  using V = typename PacksOf<First>::V;
  constexpr bool kWhole = V::kSize == V::kParts || sizeof(V::part[0]) == 64;
  return by_slices<kWhole ? V::kParts : 2>(formula, first, others...);
}

}  // namespace sbnp
