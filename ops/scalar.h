// The exact operations on float and double, which are the same on all hardware.
// Each <hardware.h> defines JAXACTS_OP and JAXACTS_SETUP, includes this, and adds:
//
//   Exp2, Log2, Rcp, FastSqrt     for float, approximate and flushing subnormals to zero
//   MaxOrNan, MinOrNan            keep a NaN in the first argument
//   Ln, Power, Sine, Cosine       of library accuracy
//   Expm1, Log1p, Erfc            of library accuracy, for double alone
#pragma once

#include <math.h>

#include <concepts>
#include <cstdint>

namespace jaxacts {

template <class T>
concept Scalar = std::floating_point<T>;

template <class T>
JAXACTS_SETUP T Select(bool condition, T if_true, T if_false) {
  return condition ? if_true : if_false;
}

template <Scalar T>
JAXACTS_OP int32_t PositionLike(T, int32_t position) {
  return position;
}

// For a NaN, Max and Min may return either argument.
template <Scalar T>
JAXACTS_OP T Max(T x, T bound) {
  return fmax(x, bound);
}
template <Scalar T>
JAXACTS_OP T Min(T x, T bound) {
  return fmin(x, bound);
}
template <Scalar T>
JAXACTS_OP T Fma(T a, T b, T c) {
  return fma(a, b, c);
}
template <Scalar T>
JAXACTS_OP T Magnitude(T x) {
  return fabs(x);
}
template <Scalar T>
JAXACTS_OP T CopySign(T magnitude, T sign) {
  return copysign(magnitude, sign);
}
template <Scalar T>
JAXACTS_OP bool SignBit(T x) {
  return signbit(x);
}
template <Scalar T>
JAXACTS_OP T RoundDown(T x) {
  return floor(x);
}
template <Scalar T>
JAXACTS_OP T RoundUp(T x) {
  return ceil(x);
}
template <Scalar T>
JAXACTS_OP T RoundToEven(T x) {
  return rint(x);
}
template <Scalar T>
JAXACTS_OP T ExactSqrt(T x) {
  return sqrt(x);
}

}  // namespace jaxacts
