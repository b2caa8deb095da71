// cuda/device/hardware.h on the CPU, with every result as wrong as NVIDIA's manuals allow.
//
// The instructions' bounds are from the PTX ISA's notes on each, and the library's from the CUDA
// Programming Guide's tables of mathematical functions.
#pragma once

#define JAXACTS_OP inline
#define JAXACTS_SETUP inline

#include <atomic>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "ops/scalar.h"

namespace jaxacts::emulator {

// Bit i of error_signs makes source i err away from zero, and otherwise towards it.
// With kMixedErrors the direction is a hash of the result.
enum Source { kExp2, kRcp, kOthers, kSources };
inline constexpr int kMixedErrors = -1;
inline std::atomic<int> error_signs = kMixedErrors;

inline double Sign(Source source, double result) {
  const int signs = error_signs.load(std::memory_order_relaxed);
  const bool away = signs == kMixedErrors
                        ? std::bit_cast<uint64_t>(result) * 0x9e3779b97f4a7c15 >> 63
                        : signs >> source & 1;
  return away ? 1 : -1;
}

inline float Flush(float x) {
  return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.f, x) : x;
}

template <Scalar T>
T OffByUlps(T rounded, int ulps, Source source) {
  if (!std::isnormal(rounded)) return rounded;
  using Bits = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
  const T off =
      std::bit_cast<T>(Bits(std::bit_cast<Bits>(rounded) + Bits(Sign(source, rounded) * ulps)));
  return std::isfinite(off) ? off : rounded;
}

// The farthest float within `bound` of the exact result.
inline float OffBy(double exact, double bound) {
  if (!std::isfinite(exact)) return float(exact);
  const float off = float(exact + std::copysign(bound, exact) * Sign(kOthers, exact));
  return std::abs(off - exact) > bound ? std::nextafter(off, float(exact)) : off;
}

// The library's special cases, such as pow(x, 0) and expm1(-inf), are exact, and give +-1 or 0.
template <Scalar T>
T Library(T rounded, int ulps, Source source = kOthers) {
  return std::abs(rounded) == 1 ? rounded : OffByUlps(rounded, ulps, source);
}

}  // namespace jaxacts::emulator

namespace jaxacts {

inline float Exp2(float x) {
  if (emulator::Flush(x) == 0) return 1;
  return emulator::Flush(emulator::OffByUlps(float(std::exp2(double(x))), 2, emulator::kExp2));
}

inline float Log2(float x) {
  const double exact = std::log2(double(emulator::Flush(x)));
  return emulator::OffBy(exact, 0x1p-22 * (x > 0.5f && x < 2 ? 1 : std::abs(exact)));
}

inline float Rcp(float x) {
  return emulator::Flush(emulator::OffByUlps(1 / emulator::Flush(x), 1, emulator::kRcp));
}

inline float FastSqrt(float x) {
  const double exact = std::sqrt(double(emulator::Flush(x)));
  return emulator::OffBy(exact, 0x1p-23 * std::abs(exact));
}

template <Scalar T>
T MaxOrNan(T x, T bound) {
  return x < bound ? bound : x;
}
template <Scalar T>
T MinOrNan(T x, T bound) {
  return x > bound ? bound : x;
}

inline double Exp2(double x) { return emulator::Library(std::exp2(x), 1, emulator::kExp2); }
inline double Log2(double x) { return emulator::Library(std::log2(x), 1); }
inline double Rcp(double x) { return 1 / x; }
inline double FastSqrt(double x) { return std::sqrt(x); }
inline double Expm1(double x) { return emulator::Library(std::expm1(x), 1); }
inline double Log1p(double x) { return emulator::Library(std::log1p(x), 1); }
inline double Erfc(double x) { return emulator::Library(double(std::erfc((long double)x)), 5); }

template <Scalar T>
T Ln(T x) {
  return emulator::Library(std::log(x), 1);
}
template <Scalar T>
T Power(T x, T exponent) {
  return emulator::Library(std::pow(x, exponent), sizeof(T) == 4 ? 4 : 2);
}
template <Scalar T>
T Sine(T x) {
  return emulator::Library(std::sin(x), 2);
}
template <Scalar T>
T Cosine(T x) {
  return emulator::Library(std::cos(x), 2);
}

}  // namespace jaxacts
