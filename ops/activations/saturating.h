// S-shaped functions, and tanh's complement.
#pragma once

#include "ops/family.h"
#include "ops/math.h"

namespace jaxacts {

template <class T, Dtype kDtype>
struct Sigmoid {
  static constexpr char kName[] = "sigmoid";
  static constexpr bool kFusesGate = true;
  JAXACTS_OP T Value(T x) const { return ExactAtZero<kDtype>(x, 0.5, Logistic(x)); }
  JAXACTS_OP T Slope(T x) const { return SlopeFromOutput(LogisticTail(Magnitude(x) * T(kLog2E))); }
  JAXACTS_OP T SlopeFromOutput(T y) const { return Fma(-y, y, y); }
};

template <class T, Dtype kDtype>
struct Tanh {
  static constexpr char kName[] = "tanh";
  JAXACTS_OP T Value(T x) const { return Select(IsSmall(x), x - Shortfall(x), Large(x)); }
  JAXACTS_OP T Slope(T x) const {
    const T tail = Tail(x);
    return ExactAtZero<kDtype>(x, 1, tail * Fma(tail, T(-4), T(4)));
  }
  JAXACTS_OP T SlopeFromOutput(T y) const { return (T(1) - y) * (T(1) + y); }

  // Near zero the exponential form cancels, and a series for x - tanh x takes over.
  static JAXACTS_OP Bool<T> IsSmall(T x) { return Magnitude(x) < T(0.75); }
  static JAXACTS_OP T Shortfall(T x) { return x * (x * x) * fits::TanhShrinkSeries<kDtype>(x * x); }
  static JAXACTS_OP T Large(T x) { return CopySign(Fma(Tail(x), T(-2), T(1)), x); }
  static JAXACTS_OP T Tail(T x) { return LogisticTail(Magnitude(x) * T(2 * kLog2E)); }
};

template <class T, Dtype kDtype>
struct Stanh {
  static constexpr char kName[] = "stanh";
  using Unit = Tanh<T, kDtype>;
  T a, b;
  JAXACTS_OP T Value(T x) const { return b * Unit().Value(a * Finite(x)); }
  JAXACTS_OP T Slope(T x) const { return a * b * Unit().Slope(a * Finite(x)); }
  JAXACTS_OP T SlopeFromOutput(T y) const {
    return a * b * PositivePart(Unit().SlopeFromOutput(y * Rcp(b)));
  }
};

template <class T, Dtype kDtype>
struct TanhShrink {
  static constexpr char kName[] = "tanh_shrink";
  using Unit = Tanh<T, kDtype>;
  JAXACTS_OP T Value(T x) const {
    return Select(Unit::IsSmall(x), Unit::Shortfall(x), x - Unit::Large(x));
  }
  JAXACTS_OP T Slope(T x) const {
    const T tanh = Unit().Value(x);
    return tanh * tanh;
  }
  JAXACTS_OP T SlopeFromOutput(T y) const {
    const T c = Exp2(Log2(-ExpMinusOne<kDtype>(T(-2) * Magnitude(y))) * T(1.0 / 3));
    return c * c * fits::TanhShrinkSlope<kDtype>(c);
  }
};

template <class T, Dtype kDtype>
struct SoftSign {
  static constexpr char kName[] = "soft_sign";
  JAXACTS_OP T Value(T x) const {
    const T gap = Gap(x);
    return Select(Magnitude(x) > T(1), CopySign(T(1) - gap, x), x * gap);
  }
  JAXACTS_OP T Slope(T x) const { return ExactAtZero<kDtype>(x, 1, Gap(x) * Gap(x)); }
  JAXACTS_OP T SlopeFromOutput(T y) const { return (T(1) - Magnitude(y)) * (T(1) - Magnitude(y)); }

  static JAXACTS_OP T Gap(T x) { return Rcp(T(1) + Magnitude(x)); }
};

using SaturatingFamily = Activations<Sigmoid, Tanh, Stanh, TanhShrink, SoftSign>;

}  // namespace jaxacts
