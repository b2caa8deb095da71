// Stored values in registers.
#pragma once

#include <runtime.h>

#include <cstring>
#include <type_traits>

namespace jaxacts {

// The type in which a stored type S is computed.
template <class S>
using Real = std::conditional_t<std::is_same_v<S, double>, double, float>;

template <class S>
inline constexpr int kPerVector = 16 / sizeof(S);

// N values that move as whole 16-byte vectors. 16-bit values stay packed, at half the registers.
template <class S, int N = kPerVector<S>>
struct Pack {
  static constexpr int kVectors = N / kPerVector<S>;
  static constexpr bool kPaired = sizeof(S) == 2;
  std::conditional_t<kPaired, uint32_t, S> words[kPaired ? N / 2 : N];

  JAXACTS_OP void Load(const S* address) {
    uint4 vectors[kVectors];
#pragma unroll
    for (int i = 0; i < kVectors; ++i) vectors[i] = Load16(address + i * kPerVector<S>);
    memcpy(words, vectors, sizeof(words));
  }

  JAXACTS_OP void Store(S* address) const {
    uint4 vectors[kVectors];
    memcpy(vectors, words, sizeof(words));
#pragma unroll
    for (int i = 0; i < kVectors; ++i) Store16(address + i * kPerVector<S>, vectors[i]);
  }

  JAXACTS_OP Real<S> operator[](int i) const {
    if constexpr (kPaired) {
      return WidenHalf(words[i / 2], i % 2, S());
    } else {
      return words[i];
    }
  }

  JAXACTS_OP void Assign(const Real<S> (&values)[N]) {
#pragma unroll
    for (int i = 0; i < N; i += kPaired ? 2 : 1) {
      if constexpr (kPaired) {
        words[i / 2] = NarrowPair(values[i], values[i + 1], S());
      } else {
        words[i] = values[i];
      }
    }
  }

  // Sets the values whose bits are set in `which`.
  JAXACTS_OP void Replace(unsigned which, Real<S> value) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (!(which >> i & 1)) continue;
      if constexpr (kPaired) {
        const uint32_t half = i % 2 ? 0xffff0000 : 0xffff;
        words[i / 2] = (words[i / 2] & ~half) | (NarrowPair(value, value, S()) & half);
      } else {
        words[i] = value;
      }
    }
  }
};

// One value, with the same interface.
template <class S>
struct Pack<S, 1> {
  Real<S> value;

  JAXACTS_OP void Load(const S* address) { value = Real<S>(*address); }
  JAXACTS_OP void Store(S* address) const { *address = S(value); }
  JAXACTS_OP Real<S> operator[](int) const { return value; }
  JAXACTS_OP void Assign(const Real<S> (&values)[1]) { value = values[0]; }
  JAXACTS_OP void Replace(unsigned which, Real<S> other) { value = which ? other : value; }
};

}  // namespace jaxacts
