// portable.h's operations in AVX2.
#pragma once

#include <immintrin.h>

#include "cpu/host/isa/registers.h"

namespace jaxacts {
namespace {
namespace isa {

using Mask = Ints;

JAXACTS_OP Mask Less(Floats a, Floats b) { return a < b; }
JAXACTS_OP Mask LessOrEqual(Floats a, Floats b) { return a <= b; }
JAXACTS_OP Mask Equal(Floats a, Floats b) { return a == b; }
JAXACTS_OP Mask Unequal(Floats a, Floats b) { return a != b; }
JAXACTS_OP Mask Equal(Ints a, Ints b) { return a == b; }
JAXACTS_OP Mask SignBits(Floats x) { return Ints(x) >> 31; }

JAXACTS_OP Floats Blend(Mask mask, Floats if_true, Floats if_false) {
  return _mm256_blendv_ps(if_false, if_true, Floats(mask));
}

JAXACTS_OP Ints AddWhere(Mask mask, Ints x, int32_t addend) { return x + (mask & addend); }

JAXACTS_OP Mask MaskOfBits(uint64_t bits, int first) {
  const Words each = Words{1, 2, 4, 8, 16, 32, 64, 128} << first;
  return (each & uint32_t(bits)) == each;
}

JAXACTS_OP unsigned BitsOfMask(Mask mask) { return _mm256_movemask_ps(Floats(mask)); }

JAXACTS_OP uint64_t BitsOfBytes(const uint8_t* bytes) {
  return ~uint32_t(
      _mm256_movemask_epi8(_mm256_cmpeq_epi8(LoadUnaligned<__m256i>(bytes), __m256i{})));
}

JAXACTS_OP Floats Max(Floats x, Floats bound) { return _mm256_max_ps(bound, x); }
JAXACTS_OP Floats Min(Floats x, Floats bound) { return _mm256_min_ps(bound, x); }
JAXACTS_OP Floats RoundToEven(Floats x) { return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT); }
JAXACTS_OP Floats RoundDown(Floats x) { return _mm256_floor_ps(x); }
JAXACTS_OP Floats Sqrt(Floats x) { return _mm256_sqrt_ps(x); }

template <int kDistance>
JAXACTS_OP Floats Swap(Floats x) {
  if constexpr (kDistance == 4) return _mm256_permute2f128_ps(x, x, 1);
  return _mm256_permutevar_ps(x, __m256i(LaneNumbers() ^ kDistance));
}

JAXACTS_OP FloatPairs Interleave(Floats a, Floats b) {
  const __m256 low = _mm256_unpacklo_ps(a, b), high = _mm256_unpackhi_ps(a, b);
  return {_mm256_permute2f128_ps(low, high, 0x20), _mm256_permute2f128_ps(low, high, 0x31)};
}

JAXACTS_OP Floats Pick(const float (&table)[8], Ints index) {
  Floats entries = LoadUnaligned<Floats>(table);
  asm("" : "+x"(entries));  // With an operand in memory, the permutation is slower on Zen 3.
  return _mm256_permutevar8x32_ps(entries, __m256i(index));
}

// The gather instruction is slower than this on AMD's processors.
JAXACTS_OP Floats Gather(const auto& entry) {
  const auto one = [&](int lane) JAXACTS_INLINED { return _mm256_set1_ps(entry(lane)); };
  const auto two = [&](int lane)
                       JAXACTS_INLINED { return _mm256_blend_ps(one(lane), one(lane + 1), 0xaa); };
  const auto four = [&](int lane)
                        JAXACTS_INLINED { return _mm256_blend_ps(two(lane), two(lane + 2), 0xcc); };
  return _mm256_blend_ps(four(0), four(4), 0xf0);
}

JAXACTS_OP FloatPairs GatherPairs(const auto& address) {
  const auto one = [&](int lane) JAXACTS_INLINED {
    return __m256(_mm256_set1_pd(LoadUnaligned<double>(address(lane))));
  };
  const auto two = [&](int lane)
                       JAXACTS_INLINED { return _mm256_blend_ps(one(lane), one(lane + 1), 0xcc); };
  const __m256 a = _mm256_blend_ps(two(0), two(4), 0xf0), b = _mm256_blend_ps(two(2), two(6), 0xf0);
  return {_mm256_shuffle_ps(a, b, 0x88), _mm256_shuffle_ps(a, b, 0xdd)};
}

JAXACTS_OP void Stream(void* address, Words bytes) {
  _mm256_stream_si256(static_cast<__m256i*>(address), __m256i(bytes));
}
JAXACTS_OP void StreamHalf(void* address, Words bytes) {
  _mm_stream_si128(static_cast<__m128i*>(address), _mm256_castsi256_si128(__m256i(bytes)));
}

// Loading into both halves of the register is free, and leaves one shuffle within them.
JAXACTS_OP Floats LoadBfloat16(const uint16_t* address) {
  const Words upper_halves = LaneNumbers() * 0x02020000 + 0x01008080;
  const __m256i twice = _mm256_broadcastsi128_si256(LoadUnaligned<__m128i>(address));
  return Floats(_mm256_shuffle_epi8(twice, __m256i(upper_halves)));
}

JAXACTS_OP Floats LoadFloat16(const uint16_t* address) {
  return _mm256_cvtph_ps(LoadUnaligned<__m128i>(address));
}

// Rounds in 16-bit lanes, so once for both vectors. With its saturation and the maximum, a carry
// cannot run out of a NaN.
JAXACTS_OP Words ToBfloat16(Floats first, Floats second) {
  const __m256i apart = _mm256_broadcastsi128_si256(
      _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15));
  const __m256i a = _mm256_shuffle_epi8(__m256i(first), apart);
  const __m256i b = _mm256_shuffle_epi8(__m256i(second), apart);
  const __m256i low = _mm256_unpacklo_epi64(a, b), high = _mm256_unpackhi_epi64(a, b);
  const __m256i one = _mm256_set1_epi16(1);
  const __m256i past_half = _mm256_subs_epu16(low | (high & one), _mm256_set1_epi16(INT16_MIN));
  const __m256i raised = _mm256_adds_epu16(high, _mm256_min_epu16(past_half, one));
  return Words(_mm256_permute4x64_epi64(_mm256_max_epi16(raised, high), 0b11'01'10'00));
}

JAXACTS_OP Words ToFloat16(Floats first, Floats second) {
  return Words(_mm256_setr_m128i(_mm256_cvtps_ph(first, _MM_FROUND_TO_NEAREST_INT),
                                 _mm256_cvtps_ph(second, _MM_FROUND_TO_NEAREST_INT)));
}

}  // namespace isa
}  // namespace
}  // namespace jaxacts

#include "cpu/host/isa/exponent_bits.h"
