// What a loss does to a logit x before the softmax, which gives z.
//
// Gap is z less its value at the row's peak, and Slope is dz / dx.
#pragma once

#include "ops/math.h"

namespace jaxacts {

template <class T>
struct NoCap {
  static constexpr bool kCaps = false;

  // Beside an infinite peak, that logit's exponential is infinite too and not NaN.
  JAXACTS_OP T Gap(T x, T peak) const { return x - Min(peak, T(kLargest<T>)); }
  JAXACTS_OP T Slope(T, T) const { return T(1); }
};

// z = limit tanh(x / limit). Subtracting two of these would leave an error of their own size, which
// is tens of times a loss's. But with p and q the logistic function at +-2 peak / limit, and
// e = exp(2 (x - peak) / limit), the difference is 2 limit p q (e - 1) / (q + p e).
template <class T>
struct SoftCap {
  static constexpr bool kCaps = true;
  T limit, rate;

  JAXACTS_SETUP explicit SoftCap(T limit) : limit(limit), rate(T(2) / limit) {}

  JAXACTS_OP T Gap(T x, T peak) const {
    const Terms t = TermsAt(x, peak);
    return ExpMinusOne<kFloat32>(t.exponent) * t.inverse * (T(2) * limit * t.p * t.q);
  }

  JAXACTS_OP T Slope(T x, T peak) const {
    const Terms t = TermsAt(x, peak);
    return (Exponential(t.exponent) * t.inverse) * (t.inverse * (T(4) * t.p * t.q));
  }

 private:
  struct Terms {
    T p, q, exponent, inverse;
  };

  JAXACTS_OP Terms TermsAt(T x, T peak) const {
    // At 20 limits tanh is 1 in every type, and e is still a normal number.
    const T far = T(20) * limit, top = Clamp(peak, -far, far);
    const T p = Logistic(top * rate), q = Logistic(-top * rate);
    const T exponent = (Clamp(x, -far, far) - top) * rate;
    return {p, q, exponent, Rcp(Fma(p, Exponential(exponent), q))};
  }
};

}  // namespace jaxacts
