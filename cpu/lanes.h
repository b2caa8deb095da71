// Moves a stored type into and out of the registers of its arithmetic.
#pragma once

#include <hardware.h>

#include <cstring>

#include "ops/dtype.h"
#include "ops/half_bits.h"

namespace jaxacts {
namespace {

template <Dtype kDtype>
struct Lanes {
  using Real = Vector;
  using Number = float;
  using Stored = std::conditional_t<kDtype == kFloat32, float, uint16_t>;
  static constexpr int kCount = JAXACTS_LANES;

  static JAXACTS_OP Vector Load(const Stored* address) {
    std::conditional_t<kDtype == kFloat32, Floats, Halves> raw;
    memcpy(&raw, address, sizeof(raw));
    if constexpr (kDtype == kFloat32) {
      return raw;
    } else {
#if JAXACTS_LANES > 4
      using Packed = long long __attribute__((vector_size(sizeof(Halves))));
      if constexpr (kDtype == kFloat16) return JAXACTS_X86(cvtph_ps)(Packed(raw));
      const Words bits = Words(JAXACTS_X86(cvtepu16_epi32)(Packed(raw)));
#else
      const Words bits = __builtin_convertvector(raw, Words);
#endif
      return kDtype == kBfloat16 ? WidenBfloat16<Floats>(bits) : WidenFloat16<Floats>(bits);
    }
  }

  static JAXACTS_OP void Store(Stored* address, Vector value) {
    if constexpr (kDtype == kFloat32) {
      memcpy(address, &value, sizeof(value));
    } else {
      const Halves raw = Narrow(value.lanes);
      memcpy(address, &raw, sizeof(raw));
    }
  }

  // first, first + step, and so on.
  static JAXACTS_OP Positions CountFrom(int32_t first, int32_t step) {
    Words each;
#pragma GCC unroll 16
    for (int i = 0; i < kCount; ++i) each[i] = i;
    return {Ints(uint32_t(first) + each * uint32_t(step))};
  }

  // Lane i is bit i.
  static JAXACTS_OP Truths FromBits(unsigned bits) {
    Words each;
#pragma GCC unroll 16
    for (int i = 0; i < kCount; ++i) each[i] = 1u << i;
    return {(each & bits) == each};
  }

  static JAXACTS_OP unsigned ToBits(Truths truths) {
#if JAXACTS_LANES == 16
    return _mm512_movepi32_mask(__m512i(truths.lanes));
#elif defined(JAXACTS_X86)
    return JAXACTS_X86(movemask_ps)(Floats(truths.lanes));
#else
    unsigned bits = 0;
    for (int i = 0; i < kCount; ++i) bits |= truths.lanes[i] & 1 << i;
    return bits;
#endif
  }

 private:
  static JAXACTS_OP Halves Narrow(Floats value) {
#if JAXACTS_LANES > 4
    if constexpr (kDtype == kFloat16)
      return Halves(JAXACTS_X86(cvtps_ph)(value, _MM_FROUND_TO_NEAREST_INT));
#endif
    const Words bits = kDtype == kBfloat16 ? NarrowToBfloat16<Floats, Words>(value)
                                           : NarrowToFloat16<Floats, Words>(value);
#if JAXACTS_LANES == 8
    const __m256i both = __m256i(bits);
    return Halves(
        _mm_packus_epi32(_mm256_castsi256_si128(both), _mm256_extracti128_si256(both, 1)));
#else
    return __builtin_convertvector(bits, Halves);
#endif
  }
};

template <>
struct Lanes<kFloat64> {
  using Real = double;
  using Number = double;
  using Stored = double;
  static constexpr int kCount = 1;

  static JAXACTS_OP double Load(const double* address) { return *address; }
  static JAXACTS_OP void Store(double* address, double value) { *address = value; }
  static JAXACTS_OP int32_t CountFrom(int32_t first, int32_t) { return first; }
  static JAXACTS_OP bool FromBits(unsigned bits) { return bits & 1; }
  static JAXACTS_OP unsigned ToBits(bool truth) { return truth; }
};

// The lanes of columns and sums, which are stored in the arithmetic's own type.
template <Dtype kDtype>
using WideLanes = Lanes<kDtype == kFloat64 ? kFloat64 : kFloat32>;

}  // namespace
}  // namespace jaxacts
