// Moves a stored type into and out of the registers of its arithmetic.
#pragma once

#include <hardware.h>

#include <cstring>

#include "ops/dtype.h"

namespace jaxacts {
namespace {

template <Dtype kDtype>
struct Lanes {
  using Real = Vector;
  using Number = float;
  using Stored = std::conditional_t<kDtype == kFloat32, float, uint16_t>;
  static constexpr int kCount = kLanes;

  static JAXACTS_OP Vector Load(const Stored* address) {
    if constexpr (kDtype == kFloat32) {
      return LoadUnaligned<Floats>(address);
    } else {
      return kDtype == kBfloat16 ? isa::LoadBfloat16(address) : isa::LoadFloat16(address);
    }
  }

  static JAXACTS_OP void Store(Stored* address, Vector value, bool streams = false) {
    const Words bytes = kDtype == kFloat32 ? Words(value.lanes) : Narrow(value, value);
    if (streams)
      return kDtype == kFloat32 ? isa::Stream(address, bytes) : isa::StreamHalf(address, bytes);
    memcpy(address, &bytes, kCount * sizeof(Stored));
  }

  // Stores neighbouring vectors. Two of them are narrowed for the price of one.
  template <int kVectors>
  static JAXACTS_OP void Store(Stored* address, const Vector (&values)[kVectors], bool streams) {
    constexpr int kEach = sizeof(float) / sizeof(Stored), kRegisters = kVectors / kEach;
    static_assert(kVectors % kEach == 0);
    Words bytes[kRegisters];
#pragma GCC unroll 8
    for (int i = 0; i < kRegisters; ++i) {
      bytes[i] = kEach == 1 ? Words(values[i].lanes)
                            : Narrow(values[kEach * i], values[kEach * i + kEach - 1]);
    }
    Put(address, bytes, streams);
  }

  template <int kVectors>
  static JAXACTS_OP void Copy(Stored* to, const Stored* from, bool streams) {
    Words bytes[kVectors * sizeof(Stored) / sizeof(float)];
#pragma GCC unroll 8
    for (size_t i = 0; i < sizeof(bytes) / sizeof(Words); ++i) {
      bytes[i] = LoadUnaligned<Words>(from + i * kPerRegister);
    }
    Put(to, bytes, streams);
  }

  template <int kRegisters>
  static JAXACTS_OP void Put(Stored* address, const Words (&bytes)[kRegisters], bool streams) {
    if (streams) {
#pragma GCC unroll 8
      for (int i = 0; i < kRegisters; ++i) isa::Stream(address + i * kPerRegister, bytes[i]);
    } else {
#pragma GCC unroll 8
      for (int i = 0; i < kRegisters; ++i) {
        const Words each = bytes[i];
        memcpy(address + i * kPerRegister, &each, sizeof(each));
      }
    }
  }

  // first, first + step, and so on.
  static JAXACTS_OP Positions CountFrom(int32_t first, int32_t step) {
    return {Ints(uint32_t(first) + LaneNumbers() * uint32_t(step))};
  }

  // Lane i is bit first + i.
  static JAXACTS_OP Truths FromBits(uint64_t bits, int first = 0) {
    return {isa::MaskOfBits(bits, first)};
  }
  static JAXACTS_OP unsigned ToBits(Truths truths) { return isa::BitsOfMask(truths.lanes); }

 private:
  static constexpr int kPerRegister = sizeof(Words) / sizeof(Stored);

  static JAXACTS_OP Words Narrow(Vector first, Vector second) {
    return kDtype == kBfloat16 ? isa::ToBfloat16(first.lanes, second.lanes)
                               : isa::ToFloat16(first.lanes, second.lanes);
  }
};

template <>
struct Lanes<kFloat64> {
  using Real = double;
  using Number = double;
  using Stored = double;
  static constexpr int kCount = 1;

  static JAXACTS_OP double Load(const double* address) { return *address; }
  static JAXACTS_OP void Store(double* address, double value, bool = false) { *address = value; }
  static JAXACTS_OP void Store(double* address, const double (&values)[1], bool) {
    *address = values[0];
  }
  template <int>
  static JAXACTS_OP void Copy(double* to, const double* from, bool) {
    *to = *from;
  }
  static JAXACTS_OP int32_t CountFrom(int32_t first, int32_t) { return first; }
  static JAXACTS_OP bool FromBits(uint64_t bits, int first = 0) { return bits >> first & 1; }
  static JAXACTS_OP unsigned ToBits(bool truth) { return truth; }
};

// The lanes of columns and sums, which are stored in the arithmetic's own type.
template <Dtype kDtype>
using WideLanes = Lanes<kDtype == kFloat64 ? kFloat64 : kFloat32>;

}  // namespace
}  // namespace jaxacts
