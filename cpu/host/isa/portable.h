// The operations that each instruction set must supply, in the compiler's own vector types. This
// version defines them, and serves any processor that has no header of its own.
#pragma once

#include "cpu/host/isa/registers.h"

namespace jaxacts {
namespace {
namespace isa {

// One truth for each lane. It also has &, | and ~.
using Mask = Ints;

JAXACTS_OP Mask Less(Floats a, Floats b) { return a < b; }
JAXACTS_OP Mask LessOrEqual(Floats a, Floats b) { return a <= b; }
JAXACTS_OP Mask Equal(Floats a, Floats b) { return a == b; }
JAXACTS_OP Mask Unequal(Floats a, Floats b) { return a != b; }
JAXACTS_OP Mask Equal(Ints a, Ints b) { return a == b; }
JAXACTS_OP Mask SignBits(Floats x) { return Ints(x) >> 31; }

JAXACTS_OP Floats Blend(Mask mask, Floats if_true, Floats if_false) {
  return Floats((mask & Ints(if_true)) | (~mask & Ints(if_false)));
}

JAXACTS_OP Ints AddWhere(Mask mask, Ints x, int32_t addend) { return x + (mask & addend); }

// Lane i is bit first + i, among those of four vectors, which can so share one broadcast.
JAXACTS_OP Mask MaskOfBits(uint64_t bits, int first) {
  return (Words{1, 2, 4, 8} << first & uint32_t(bits)) != 0;
}
JAXACTS_OP unsigned BitsOfMask(Mask mask) {
  const Ints bits = mask & Ints{1, 2, 4, 8};
  return bits[0] | bits[1] | bits[2] | bits[3];
}

// Bit i is set if byte i is not zero, for the lanes of kGroupVectors vectors.
JAXACTS_OP uint64_t BitsOfBytes(const uint8_t* bytes) {
  return BitsOfMask(Ints{bytes[0], bytes[1], bytes[2], bytes[3]} != 0);
}

// These give x if either argument is NaN.
JAXACTS_OP Floats Max(Floats x, Floats bound) { return x < bound ? bound : x; }
JAXACTS_OP Floats Min(Floats x, Floats bound) { return x > bound ? bound : x; }

// Adding 2^23 pushes the fraction out of a float.
JAXACTS_OP Floats RoundToEven(Floats x) {
  const Floats size = Floats(Words(x) & 0x7fffffff);
  const Words rounded = Words((size + 0x1p23f) - 0x1p23f) | (Words(x) & 0x80000000);
  return Blend(size < 0x1p23f, Floats(rounded), x);
}

JAXACTS_OP Floats RoundDown(Floats x) {
  const Floats nearest = RoundToEven(x);
  return nearest - Blend(nearest > x, Floats{} + 1, Floats{});
}

JAXACTS_OP Floats Sqrt(Floats x) {
  for (int i = 0; i < kLanes; ++i) x[i] = __builtin_sqrtf(x[i]);
  return x;
}

// Lane i receives lane i ^ kDistance.
template <int kDistance>
JAXACTS_OP Floats Swap(Floats x) {
  return Floats{x[0 ^ kDistance], x[1 ^ kDistance], x[2 ^ kDistance], x[3 ^ kDistance]};
}

// a[0], b[0], a[1], b[1] and so on.
JAXACTS_OP FloatPairs Interleave(Floats a, Floats b) {
  return {Floats{a[0], b[0], a[1], b[1]}, Floats{a[2], b[2], a[3], b[3]}};
}

// Each lane's entry of a table.
JAXACTS_OP Floats Pick(const float (&table)[8], Ints index) {
  return Floats{table[index[0]], table[index[1]], table[index[2]], table[index[3]]};
}

// Lane i is entry(i), which reads a float from memory.
JAXACTS_OP Floats Gather(const auto& entry) {
  return Floats{entry(0), entry(1), entry(2), entry(3)};
}

// Lane i is the two floats at address(i).
JAXACTS_OP FloatPairs GatherPairs(const auto& address) {
  return {Gather([&](int lane) { return address(lane)[0]; }),
          Gather([&](int lane) { return address(lane)[1]; })};
}

// A store to an aligned address that may bypass the caches. See cpu/streaming.h.
JAXACTS_OP void Stream(void* address, Words bytes) { memcpy(address, &bytes, sizeof(bytes)); }
JAXACTS_OP void StreamHalf(void* address, Words bytes) {
  memcpy(address, &bytes, sizeof(bytes) / 2);
}

}  // namespace isa
}  // namespace
}  // namespace jaxacts

// An instruction set takes these two as they are, or defines the same functions.
#include "cpu/host/isa/exponent_bits.h"
#include "cpu/host/isa/portable_halves.h"
