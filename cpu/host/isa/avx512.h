// portable.h's operations in AVX-512.
#pragma once

#include <immintrin.h>

#include "cpu/host/isa/registers.h"

namespace jaxacts {
namespace {
namespace isa {

using Mask = __mmask16;

JAXACTS_OP Mask Less(Floats a, Floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ); }
JAXACTS_OP Mask LessOrEqual(Floats a, Floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_LE_OQ); }
JAXACTS_OP Mask Equal(Floats a, Floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_EQ_OQ); }
JAXACTS_OP Mask Unequal(Floats a, Floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_NEQ_UQ); }
JAXACTS_OP Mask Equal(Ints a, Ints b) { return _mm512_cmpeq_epi32_mask(__m512i(a), __m512i(b)); }
JAXACTS_OP Mask SignBits(Floats x) { return _mm512_movepi32_mask(__m512i(x)); }

JAXACTS_OP Floats Blend(Mask mask, Floats if_true, Floats if_false) {
  return _mm512_mask_mov_ps(if_false, mask, if_true);
}

JAXACTS_OP Ints AddWhere(Mask mask, Ints x, int32_t addend) {
  return Ints(_mm512_mask_add_epi32(__m512i(x), mask, __m512i(x), _mm512_set1_epi32(addend)));
}

JAXACTS_OP Mask MaskOfBits(uint64_t bits, int first) { return bits >> first; }
JAXACTS_OP unsigned BitsOfMask(Mask mask) { return mask; }

JAXACTS_OP uint64_t BitsOfBytes(const uint8_t* bytes) {
  return _mm512_test_epi8_mask(LoadUnaligned<__m512i>(bytes), LoadUnaligned<__m512i>(bytes));
}

JAXACTS_OP Floats Max(Floats x, Floats bound) { return _mm512_max_ps(bound, x); }
JAXACTS_OP Floats Min(Floats x, Floats bound) { return _mm512_min_ps(bound, x); }
JAXACTS_OP Floats RoundToEven(Floats x) {
  return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT);
}
JAXACTS_OP Floats RoundDown(Floats x) { return _mm512_floor_ps(x); }
JAXACTS_OP Floats Sqrt(Floats x) { return _mm512_sqrt_ps(x); }

// The fraction of an infinity is 0, and the scaling rounds x down and saturates by itself.
JAXACTS_OP Floats Fraction(Floats x) { return _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF); }
JAXACTS_OP Floats TimesPowerOfTwo(Floats factor, Floats x) { return _mm512_scalef_ps(factor, x); }

template <int kDistance>
JAXACTS_OP Floats Swap(Floats x) {
  return _mm512_permutexvar_ps(__m512i(LaneNumbers() ^ kDistance), x);
}

JAXACTS_OP FloatPairs Interleave(Floats a, Floats b) {
  const Words lower = LaneNumbers() / 2 + LaneNumbers() % 2 * 16;
  return {_mm512_permutex2var_ps(a, __m512i(lower), b),
          _mm512_permutex2var_ps(a, __m512i(lower + 8), b)};
}

JAXACTS_OP Floats Pick(const float (&table)[8], Ints index) {
  return _mm512_permutexvar_ps(__m512i(index),
                               _mm512_castps256_ps512(LoadUnaligned<__m256>(table)));
}

JAXACTS_OP Floats Gather(const auto& entry) {
  const auto four = [&](int lane) JAXACTS_INLINED {
    return __m128{entry(lane), entry(lane + 1), entry(lane + 2), entry(lane + 3)};
  };
  const __m512 lower = _mm512_castps256_ps512(_mm256_setr_m128(four(0), four(4)));
  return _mm512_insertf32x8(lower, _mm256_setr_m128(four(8), four(12)), 1);
}

JAXACTS_OP FloatPairs GatherPairs(const auto& address) {
  const auto two = [&](int lane) JAXACTS_INLINED {
    return __m128(
        __m128d{LoadUnaligned<double>(address(lane)), LoadUnaligned<double>(address(lane + 1))});
  };
  const auto eight = [&](int lane) JAXACTS_INLINED {
    const __m512 lower = _mm512_castps256_ps512(_mm256_setr_m128(two(lane), two(lane + 4)));
    return _mm512_insertf32x8(lower, _mm256_setr_m128(two(lane + 8), two(lane + 12)), 1);
  };
  const __m512 a = eight(0), b = eight(2);
  return {_mm512_shuffle_ps(a, b, 0x88), _mm512_shuffle_ps(a, b, 0xdd)};
}

JAXACTS_OP void Stream(void* address, Words bytes) {
  _mm512_stream_si512(static_cast<__m512i*>(address), __m512i(bytes));
}
JAXACTS_OP void StreamHalf(void* address, Words bytes) {
  _mm256_stream_si256(static_cast<__m256i*>(address), _mm512_castsi512_si256(__m512i(bytes)));
}

JAXACTS_OP Floats LoadBfloat16(const uint16_t* address) {
  const __m512i halves = _mm512_castsi256_si512(LoadUnaligned<__m256i>(address));
  return Floats(_mm512_maskz_permutexvar_epi16(0xaaaaaaaa, __m512i(LaneNumbers() << 16), halves));
}

JAXACTS_OP Floats LoadFloat16(const uint16_t* address) {
  return _mm512_cvtph_ps(LoadUnaligned<__m256i>(address));
}

// As in avx2.h.
JAXACTS_OP Words ToBfloat16(Floats first, Floats second) {
  const Words even = LaneNumbers() * 0x40004 + 0x20000;
  const __m512i a = __m512i(first), b = __m512i(second), one = _mm512_set1_epi16(1);
  const __m512i low = _mm512_permutex2var_epi16(a, __m512i(even), b);
  const __m512i high = _mm512_permutex2var_epi16(a, __m512i(even + 0x10001), b);
  const __mmask32 past_half =
      _mm512_cmpgt_epu16_mask(low | (high & one), _mm512_set1_epi16(INT16_MIN));
  return Words(_mm512_mask_max_epi16(high, past_half, _mm512_adds_epu16(high, one), high));
}

JAXACTS_OP Words ToFloat16(Floats first, Floats second) {
  const __m512i lower = _mm512_castsi256_si512(_mm512_cvtps_ph(first, _MM_FROUND_TO_NEAREST_INT));
  return Words(_mm512_inserti64x4(lower, _mm512_cvtps_ph(second, _MM_FROUND_TO_NEAREST_INT), 1));
}

}  // namespace isa
}  // namespace
}  // namespace jaxacts
