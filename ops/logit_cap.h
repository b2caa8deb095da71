// What a loss does to a logit x before the softmax, which gives z.
//
// A cap's Anchor is what it needs to know of a row's peak, above which no x lies. From there, Gap
// is z less its value at the peak, in units of kUnit, and Slope is dz / dx.
#pragma once

#include "ops/math.h"

namespace jaxacts {

template <class T>
struct NoCap {
  static constexpr bool kCaps = false;
  static constexpr double kUnit = 1;

  struct Anchor {
    T top;

    JAXACTS_OP T Gap(T x) const { return x - top; }
    JAXACTS_OP T Slope(T) const { return T(1); }
  };

  // Beside an infinite peak, that logit's exponential is infinite too and not NaN.
  JAXACTS_OP Anchor At(T peak) const { return {Min(peak, T(kLargest<T>))}; }
  static JAXACTS_OP T Exp(T gap) { return Exponential(gap); }
};

// For an x that is at least 0. A NaN may give anything. Hardware may overload this.
template <class T>
JAXACTS_OP T AtMostOne(T x) {
  return Min(x, T(1));
}

// z = limit tanh(x / limit). Subtracting two of these would leave an error of their own size, which
// is tens of times a loss's. But with u = exp(2 peak / limit) and e = exp(2 (x - peak) / limit),
// the difference is 2 limit (e - 1) / ((1 + 1 / u) + (1 + u) e).
template <class T>
struct SoftCap {
  static constexpr bool kCaps = true;
  static constexpr double kUnit = kLn2;
  T far, rate, scale;

  // At 20 limits tanh is 1 in every type. Under a limit of 1e-18 no gap matters, and a larger scale
  // could overflow.
  JAXACTS_SETUP explicit SoftCap(T limit)
      : far(T(20) * limit),
        rate(T(2 * kLog2E) / limit),
        scale(T(kUnit / 2) / Select(limit > T(1e-18), limit, T(1e-18))) {}

  // Where the peak is beyond `far`, so may x be. A NaN shows in the gap, and not in the slope.
  struct Anchor {
    T top, rate, falling, rising;

    JAXACTS_OP T Gap(T x) const {
      const T exponent = (x - top) * rate, e = AtMostOne(Exp2(exponent));
      return LessOne(exponent, e) * Rcp(Fma(rising, e, falling));
    }
    JAXACTS_OP T Slope(T x) const {
      const T e = AtMostOne(Exp2((x - top) * rate)), inverse = Rcp(Fma(rising, e, falling));
      return (rising * e * inverse) * (inverse * (T(4) * falling));
    }
  };

  JAXACTS_OP Anchor At(T peak) const {
    const T top = Clamp(peak, -far, far);
    return {top, rate, Fma(Exp2(-top * rate), scale, scale), Fma(Exp2(top * rate), scale, scale)};
  }
  static JAXACTS_OP T Exp(T gap) { return Exp2(gap); }

 private:
  // e - 1. Above an exponent of 0, where the result is divided by some 1e17, it need only be small.
  static JAXACTS_OP T LessOne(T exponent, T e) {
    if constexpr (kIsDouble<T>) {
      return Expm1(MinOrNan(exponent, T(0)) * T(kLn2));
    } else {
      const T series = exponent * fits::Exp2BelowOne<kFloat32>(exponent);
      return Select(Magnitude(exponent) >= T(0.3125), e - T(1), series);
    }
  }
};

}  // namespace jaxacts
