// Powers, exponentials, logarithms and waves.
#pragma once

#include "ops/family.h"
#include "ops/math.h"

namespace jaxacts {

template <class T, Dtype kDtype>
struct Exp {
  static constexpr char kName[] = "exp";
  JAXACTS_OP T Value(T x) const { return Exponential(x); }
  JAXACTS_OP T Slope(T x) const { return Value(x); }
  JAXACTS_OP T SlopeFromOutput(T y) const { return y; }
};

template <class T, Dtype kDtype>
struct Log {
  static constexpr char kName[] = "log";
  JAXACTS_OP T Value(T x) const { return Ln(kIsDouble<T> ? Flushed(x) : x); }
  JAXACTS_OP T Slope(T x) const { return Rcp(x); }
};

template <class T, Dtype kDtype>
struct Log1mexp {
  static constexpr char kName[] = "log1mexp";
  JAXACTS_OP T Value(T x) const {
    const T near_zero = Log2(-ExpMinusOne<kDtype>(-x)) * T(kLn2);
    return Select(x > T(kLn2), -LogOnePlus<kDtype>(Slope(x)), near_zero);
  }
  JAXACTS_OP T Slope(T x) const { return Rcp(ExpMinusOne<kDtype>(x + T(0))); }  // +inf at -0.
};

template <class T, Dtype kDtype>
struct Sqrt {
  static constexpr char kName[] = "sqrt";
  JAXACTS_OP T Value(T x) const { return SquareRoot<kDtype>(x); }
  JAXACTS_OP T Slope(T x) const { return SlopeFromOutput(FastSqrt(x)); }
  JAXACTS_OP T SlopeFromOutput(T y) const { return T(0.5) * Rcp(y); }
};

template <class T, Dtype kDtype>
struct Square {
  static constexpr char kName[] = "square";
  JAXACTS_OP T Value(T x) const { return x * x; }
  JAXACTS_OP T Slope(T x) const { return T(2) * x; }
  JAXACTS_OP Bool<T> Side(T x) const { return x >= T(0); }
  JAXACTS_OP T SlopeFromOutput(T y, Bool<T> side) const {
    return Select(side, T(2), T(-2)) * FastSqrt(y);
  }
};

template <class T, Dtype kDtype>
struct Reciprocal {
  static constexpr char kName[] = "reciprocal";
  JAXACTS_OP T Value(T x) const { return kIs16Bit<kDtype> ? Rcp(x) : T(1) / x; }
  JAXACTS_OP T Slope(T x) const { return SlopeFromOutput(Rcp(x)); }
  JAXACTS_OP T SlopeFromOutput(T y) const { return -y * y; }
};

template <class T, Dtype kDtype>
struct Pow {
  static constexpr char kName[] = "pow";
  T factor;
  JAXACTS_OP T Value(T x) const {
    return Select(x == x, Signed(x, Raised(Base(x), factor), IsOdd()), x);
  }
  JAXACTS_OP T Slope(T x) const {
    return Select(factor == T(0), T(0),
                  Signed(x, SlopeOfBase(Base(x)), IsWhole(factor) && !IsOdd()));
  }

  static JAXACTS_OP T Base(T x) { return Flushed(Magnitude(x)); }
  static JAXACTS_OP Bool<T> IsWhole(T x) { return RoundDown(x) == x; }
  JAXACTS_OP Bool<T> IsOdd() const { return IsWhole(factor) && !IsWhole(T(0.5) * factor); }
  static JAXACTS_OP T Raised(T a, T exponent) {
    if constexpr (kIs16Bit<kDtype>) {
      return Select(exponent == T(0), T(1), Exp2(exponent * Log2(a)));
    } else {
      return Power(a, exponent);
    }
  }
  JAXACTS_OP T SlopeOfBase(T a) const {
    if constexpr (kIs16Bit<kDtype>) {
      // With the factor in the exponent, nothing overflows before the slope does.
      const T log_power = Select(factor == T(1), T(0), (factor - T(1)) * Log2(a));
      return CopySign(Exp2(log_power + Log2(Magnitude(factor))), factor);
    } else {
      // Below 1/2, factor - 1 is rounded, and the power would magnify that error by log a.
      const Bool<T> divide = factor < T(0.5) && a > T(0) && a < T(kInfinity);
      return factor * Power(a, Select(divide, factor, factor - T(1))) / Select(divide, a, T(1));
    }
  }
  // Extends a function of |x| to a negative x.
  JAXACTS_OP T Signed(T x, T of_magnitude, Bool<T> odd) const {
    const Bool<T> undefined = !IsWhole(factor) && x < T(0) && x > T(-kInfinity);
    return Select(undefined, T(kNan), Select(odd && SignBit(x), -of_magnitude, of_magnitude));
  }
};

template <class T, Dtype kDtype>
struct Sin {
  static constexpr char kName[] = "sin";
  JAXACTS_OP T Value(T x) const { return Sine(x); }
  JAXACTS_OP T Slope(T x) const { return Cosine(x); }
};

template <class T, Dtype kDtype>
struct Cos {
  static constexpr char kName[] = "cos";
  JAXACTS_OP T Value(T x) const { return Cosine(x); }
  JAXACTS_OP T Slope(T x) const { return -Sine(x); }
};

using ElementaryFamily = Activations<Exp, Log, Log1mexp, Sqrt, Square, Reciprocal, Pow, Sin, Cos>;

}  // namespace jaxacts
