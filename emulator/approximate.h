// The approximate instructions, with every result as wrong as the PTX ISA's notes on each allow.
// All of them flush subnormal numbers to zero.
#pragma once

#include <atomic>
#include <bit>
#include <cmath>
#include <cstdint>

namespace jaxacts::emulator {

// Bit i of error_signs makes source i err away from zero, and otherwise towards it.
// With kMixedErrors the direction is a hash of the result.
enum ErrorSource { kExp2, kRcp, kOthers, kErrorSources };
inline constexpr int kMixedErrors = -1;
inline std::atomic<int> error_signs = kMixedErrors;

inline int ErrorSign(ErrorSource source, double result) {
  const int signs = error_signs.load(std::memory_order_relaxed);
  const bool away = signs == kMixedErrors
                        ? std::bit_cast<uint64_t>(result) * 0x9e3779b97f4a7c15 >> 63
                        : signs >> source & 1;
  return away ? 1 : -1;
}

template <class F>
F Flush(F x) {
  return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(F(0), x) : x;
}

inline float OffByUlps(float rounded, int ulps, ErrorSource source) {
  if (!std::isnormal(rounded)) return Flush(rounded);
  const float off =
      std::bit_cast<float>(std::bit_cast<int32_t>(rounded) + ErrorSign(source, rounded) * ulps);
  return std::isfinite(off) ? Flush(off) : rounded;
}

// The farthest float within `bound` of the exact result.
inline float OffBy(double exact, double bound) {
  if (!std::isfinite(exact)) return float(exact);
  const float off = float(exact + std::copysign(bound, exact) * ErrorSign(kOthers, exact));
  return std::abs(off - exact) > bound ? std::nextafter(off, float(exact)) : off;
}

inline float ApproximateExp2(float x) {
  return Flush(x) == 0 ? 1 : OffByUlps(float(std::exp2(double(x))), 2, kExp2);
}

inline float ApproximateLog2(float x) {
  const double exact = std::log2(double(Flush(x)));
  return OffBy(exact, 0x1p-22 * (x > 0.5f && x < 2 ? 1 : std::abs(exact)));
}

inline float ApproximateSqrt(float x) {
  const double exact = std::sqrt(double(Flush(x)));
  return OffBy(exact, 0x1p-23 * std::abs(exact));
}

inline float ApproximateRcp(float x) { return OffByUlps(1 / Flush(x), 1, kRcp); }

// A first guess for the maths library: it reads and writes only the upper 32 bits.
inline double ApproximateRcp(double x) {
  const auto upper = [](double y) {
    return Flush(std::bit_cast<double>(std::bit_cast<uint64_t>(y) >> 32 << 32));
  };
  return upper(1 / upper(x));
}

}  // namespace jaxacts::emulator
