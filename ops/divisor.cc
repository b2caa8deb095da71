#include "ops/divisor.h"

#include <bit>

namespace jaxacts {

Divisor MakeDivisor(int64_t value) {
  if (value <= 1) return {};
  const int shift = std::bit_width(uint64_t(value - 1));
  return {value, uint64_t(((unsigned __int128)1 << (63 + shift)) / value) + 1, shift};
}

}  // namespace jaxacts
