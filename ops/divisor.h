// Integer division as the host plans it. ops/indexing.h has the kernels' side.
#pragma once

#include <cstdint>

namespace jaxacts {

// Forced inline for the reason that cpu/host/hardware.h gives.
[[gnu::always_inline]] constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

// Divides by multiplying, since a GPU has no integer division (Granlund and Montgomery).
struct Divisor {
  int64_t value = 1;
  uint64_t multiplier = (uint64_t{1} << 63) + 1;
  int shift = 0;
};

Divisor MakeDivisor(int64_t value);

}  // namespace jaxacts
