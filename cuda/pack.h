// Stored values in registers.
#pragma once

#include <cstring>
#include <type_traits>

#include "cuda/device/instructions.h"

namespace jaxacts {

// The type in which a stored type S is computed.
template <class S>
using Real = std::conditional_t<std::is_same_v<S, double>, double, float>;

template <class S>
inline constexpr int kPerVector = 16 / sizeof(S);

// float64 moves one value at a time. That is already 8 bytes, and its kernels take half as long to
// build.
template <class S>
inline constexpr bool kMovesInPacks = sizeof(S) < 8;

// N values that move as whole 16-byte vectors. They stay as they were loaded until they are used:
// widening one would wait for its load, and two 16-bit values would no longer share a register.
template <class S, int N = kPerVector<S>, int kPerWord = sizeof(S) == 2 ? 2 : 1>
struct Pack {
  static constexpr int kVectors = N / kPerVector<S>, kWords = N / kPerWord;
  std::conditional_t<sizeof(S) == 2, uint32_t, S> words[kWords];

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
    if constexpr (sizeof(S) == 2) {
      return WidenHalf(words[i / kPerWord], i % kPerWord, S());
    } else {
      return words[i];
    }
  }

  JAXACTS_OP void Assign(const Real<S> (&values)[N]) {
#pragma unroll
    for (int i = 0; i < kWords; ++i)
      words[i] = Word(values[i * kPerWord], values[(i + 1) * kPerWord - 1]);
  }

  // `high` counts only where two values share a word.
  static JAXACTS_OP auto Word(Real<S> low, Real<S> high) {
    if constexpr (sizeof(S) == 2) {
      return NarrowPair(low, high, S());
    } else {
      return low;
    }
  }
};

// One value, with the same interface.
template <class S, int kPerWord>
struct Pack<S, 1, kPerWord> {
  S value;

  JAXACTS_OP void Load(const S* address) { value = *address; }
  JAXACTS_OP void Store(S* address) const { *address = value; }
  JAXACTS_OP Real<S> operator[](int) const { return Real<S>(value); }
  JAXACTS_OP void Assign(const Real<S> (&values)[1]) { value = S(values[0]); }
};

}  // namespace jaxacts
