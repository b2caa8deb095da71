// The two factors of gpt-oss's activation. It has gated kernels only.
#pragma once

#include "ops/activations/self_gated.h"

namespace jaxacts {

template <class T, Dtype kDtype>
struct ClampedSwiglu {
  static constexpr char kName[] = "clamped_swiglu";
  static constexpr bool kFusesGate = true;
  T limit, alpha, offset;
  JAXACTS_OP T Value(T x) const { return Gate().Value(MinOrNan(x, limit)); }
  JAXACTS_OP T Slope(T x) const {
    return Select(x > limit, T(0), Gate().Slope(MinOrNan(x, limit)));
  }
  JAXACTS_OP T Up(T up) const { return Clamp(up, -limit, limit) + offset; }
  JAXACTS_OP Bool<T> Clips(T up) const { return Magnitude(up) > limit; }

  JAXACTS_OP Swish<T, kDtype> Gate() const { return {alpha}; }
};

using ClampedActivations = Activations<ClampedSwiglu>;

}  // namespace jaxacts
