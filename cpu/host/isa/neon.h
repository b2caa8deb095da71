// portable.h's operations in 64-bit Arm's NEON.
#pragma once

#include <arm_neon.h>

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
  return Floats(vbslq_f32(uint32x4_t(mask), float32x4_t(if_true), float32x4_t(if_false)));
}

JAXACTS_OP Ints AddWhere(Mask mask, Ints x, int32_t addend) { return x + (mask & addend); }

JAXACTS_OP Mask MaskOfBits(uint64_t bits, int first) {
  return (Words{1, 2, 4, 8} << first & uint32_t(bits)) != 0;
}
JAXACTS_OP unsigned BitsOfMask(Mask mask) {
  return vaddvq_u32(uint32x4_t(mask & Ints{1, 2, 4, 8}));
}

JAXACTS_OP uint64_t BitsOfBytes(const uint8_t* bytes) {
  const uint8x16_t each = uint8x16_t(vdupq_n_u64(0x8040201008040201));
  const uint8x16_t bits = vtstq_u8(vld1q_u8(bytes), vld1q_u8(bytes)) & each;
  return vaddv_u8(vget_low_u8(bits)) | vaddv_u8(vget_high_u8(bits)) << 8;
}

// Arm's own maximum would give a NaN bound, and would order the two zeros.
JAXACTS_OP Floats Max(Floats x, Floats bound) { return Blend(x < bound, bound, x); }
JAXACTS_OP Floats Min(Floats x, Floats bound) { return Blend(x > bound, bound, x); }
JAXACTS_OP Floats RoundToEven(Floats x) { return Floats(vrndnq_f32(float32x4_t(x))); }
JAXACTS_OP Floats RoundDown(Floats x) { return Floats(vrndmq_f32(float32x4_t(x))); }
JAXACTS_OP Floats Sqrt(Floats x) { return Floats(vsqrtq_f32(float32x4_t(x))); }

template <int kDistance>
JAXACTS_OP Floats Swap(Floats x) {
  const float32x4_t lanes = float32x4_t(x);
  return Floats(kDistance == 1 ? vrev64q_f32(lanes) : vextq_f32(lanes, lanes, 2));
}

JAXACTS_OP FloatPairs Interleave(Floats a, Floats b) {
  return {Floats(vzip1q_f32(float32x4_t(a), float32x4_t(b))),
          Floats(vzip2q_f32(float32x4_t(a), float32x4_t(b)))};
}

JAXACTS_OP Floats Pick(const float (&table)[8], Ints index) {
  const uint8x16x2_t bytes{
      {LoadUnaligned<uint8x16_t>(table), LoadUnaligned<uint8x16_t>(table + 4)}};
  return Floats(vqtbl2q_u8(bytes, uint8x16_t(index * 0x04040404 + 0x03020100)));
}

JAXACTS_OP Floats Gather(const auto& entry) {
  return Floats{entry(0), entry(1), entry(2), entry(3)};
}

JAXACTS_OP FloatPairs GatherPairs(const auto& address) {
  const float32x4_t a = vcombine_f32(vld1_f32(address(0)), vld1_f32(address(1)));
  const float32x4_t b = vcombine_f32(vld1_f32(address(2)), vld1_f32(address(3)));
  return {Floats(vuzp1q_f32(a, b)), Floats(vuzp2q_f32(a, b))};
}

// Arm's cores notice a run of whole lines, and then write it without reading it first.
JAXACTS_OP void Stream(void* address, Words bytes) { memcpy(address, &bytes, sizeof(bytes)); }
JAXACTS_OP void StreamHalf(void* address, Words bytes) {
  memcpy(address, &bytes, sizeof(bytes) / 2);
}

JAXACTS_OP Floats LoadBfloat16(const uint16_t* address) {
  return Floats(vshll_n_u16(vld1_u16(address), 16));
}

JAXACTS_OP Floats LoadFloat16(const uint16_t* address) {
  return Floats(vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(address))));
}

// As in avx2.h.
JAXACTS_OP Words ToBfloat16(Floats first, Floats second) {
  const auto [low, high] = vuzpq_u16(uint16x8_t(first), uint16x8_t(second)).val;
  const uint16x8_t past_half = vcgtq_u16(low | (high & 1), vdupq_n_u16(0x8000));
  return Words(vmaxq_s16(int16x8_t(vqaddq_u16(high, past_half & 1)), int16x8_t(high)));
}

JAXACTS_OP Words ToFloat16(Floats first, Floats second) {
  return Words(vcvt_high_f16_f32(vcvt_f16_f32(float32x4_t(first)), float32x4_t(second)));
}

}  // namespace isa
}  // namespace
}  // namespace jaxacts

#include "cpu/host/isa/exponent_bits.h"
