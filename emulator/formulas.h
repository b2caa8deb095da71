// The instructions that compute one register from others, for a whole warp at a time.
#pragma once

#include <array>
#include <cfenv>

#include "emulator/ptx.h"

namespace jaxacts::emulator {

inline constexpr int kLanes = 32;
using Lanes = uint32_t;  // A bit for each.
inline constexpr Lanes kAllLanes = ~Lanes{};
using Register = std::array<uint64_t, kLanes>;

struct Formula {
  using Sources = std::array<const Register*, 4>;
  void (*compute)(const Formula&, Register& result, const Sources&, Lanes active) = nullptr;
  Type type, source_type;  // They differ only in a conversion.
  int rounding = FE_TONEAREST;
  unsigned relations = 0;  // Those for which a comparison holds.
  // A carry is bit 32 of the result that made it, and comes in as the last source.
  bool reads_carry = false, writes_carry = false;
};

Formula FormulaOf(Opcode opcode);

}  // namespace jaxacts::emulator
