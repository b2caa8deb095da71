// Functions whose slope takes a few constant values.
#pragma once

#include "ops/family.h"
#include "ops/math.h"

namespace jaxacts {

template <class T, Dtype kDtype>
struct Identity {
  static constexpr char kName[] = "identity";
  JAXACTS_OP T Value(T x) const { return x; }
  JAXACTS_OP T Slope(T) const { return T(1); }
  JAXACTS_OP T SlopeFromOutput(T) const { return T(1); }
};

template <class T, Dtype kDtype>
struct Relu {
  static constexpr char kName[] = "relu";
  static constexpr bool kFusesBias = true, kFusesGate = true;
  JAXACTS_OP T Value(T x) const { return PositivePart(x); }
  JAXACTS_OP T Slope(T x) const { return Indicator<T>(x > T(0)); }
  JAXACTS_OP T SlopeFromOutput(T y) const { return Slope(y); }
};

template <class T, Dtype kDtype>
struct LeakyRelu {
  static constexpr char kName[] = "leaky_relu";
  static constexpr bool kLearnsParameter = true;
  T negative_slope;
  // -0 gives +0, so that y's sign bit tells the side even where the product underflows.
  JAXACTS_OP T Value(T x) const {
    const T lowest = Select(negative_slope == T(0), T(-1), T(-kInfinity));
    return Select(Side(x), Magnitude(x), negative_slope * MaxOrNan(x, lowest));
  }
  JAXACTS_OP T Slope(T x) const { return SlopeFromOutput(x, Side(x)); }
  JAXACTS_OP T SlopeFromOutput(T y) const { return SlopeFromOutput(y, !SignBit(y)); }
  JAXACTS_OP Bool<T> Side(T x) const { return x >= T(0); }
  JAXACTS_OP T SlopeFromOutput(T, Bool<T> side) const { return Select(side, T(1), negative_slope); }
  JAXACTS_OP T ParameterSlope(T x) const { return MinOrNan(x, T(0)); }
};

template <class T, Dtype kDtype>
struct Brelu {
  static constexpr char kName[] = "brelu";
  T low, high;
  JAXACTS_OP T Value(T x) const { return Clamp(x, low, high); }
  JAXACTS_OP T Slope(T x) const { return Indicator<T>(Side(x)); }
  JAXACTS_OP T SlopeFromOutput(T y) const { return Slope(y); }
  JAXACTS_OP Bool<T> Side(T x) const { return x > low && x < high; }
  JAXACTS_OP T SlopeFromOutput(T, Bool<T> side) const { return Indicator<T>(side); }
};

template <class T, Dtype kDtype>
struct Relu6 : Brelu<T, kDtype> {
  static constexpr char kName[] = "relu6";
  JAXACTS_SETUP explicit Relu6(T threshold) : Brelu<T, kDtype>{T(0), threshold} {}
};

template <class T, Dtype kDtype>
struct HardTanh {
  static constexpr char kName[] = "hard_tanh";
  JAXACTS_OP T Value(T x) const { return Clamp(x, T(-1), T(1)); }
  JAXACTS_OP T Slope(T x) const { return Indicator<T>(Side(x)); }
  JAXACTS_OP Bool<T> Side(T x) const { return Magnitude(x) <= T(1); }
  JAXACTS_OP T SlopeFromOutput(T, Bool<T> side) const { return Indicator<T>(side); }
};

template <class T, Dtype kDtype>
struct HardSigmoid {
  static constexpr char kName[] = "hard_sigmoid";
  // x is compared with the rounded kinks: with a rounded 1/6, the line misses 0 and 1 at -3 and 3.
  T slope, offset, zero_at, one_at, direction;
  JAXACTS_SETUP HardSigmoid(T slope, T offset)
      : slope(slope), offset(offset), direction(Select(slope < T(0), T(-1), T(1))) {
    zero_at = -offset / (slope * direction);
    one_at = (T(1) - offset) / (slope * direction);
  }
  JAXACTS_OP T Value(T x) const {
    const T line = Clamp(Fma(slope, Finite(x), offset), T(0), T(1));
    const T along = Finite(x) * direction;
    return Select(along <= zero_at, T(0), Select(along >= one_at, T(1), line));
  }
  JAXACTS_OP T Slope(T x) const { return SlopeFromOutput(x, Side(x)); }
  JAXACTS_OP T SlopeFromOutput(T y) const { return SlopeFromOutput(y, y > T(0) && y < T(1)); }
  JAXACTS_OP Bool<T> Side(T x) const { return x * direction > zero_at && x * direction < one_at; }
  JAXACTS_OP T SlopeFromOutput(T, Bool<T> side) const { return Select(side, slope, T(0)); }
};

template <class T, Dtype kDtype>
struct SparseSigmoid {
  static constexpr char kName[] = "sparse_sigmoid";
  JAXACTS_OP T Value(T x) const { return Clamp(Fma(x, T(0.5), T(0.5)), T(0), T(1)); }
  JAXACTS_OP T Slope(T x) const { return SlopeFromOutput(x, Side(x)); }
  JAXACTS_OP Bool<T> Side(T x) const { return Magnitude(x) < T(1); }
  JAXACTS_OP T SlopeFromOutput(T, Bool<T> side) const { return Select(side, T(0.5), T(0)); }
};

template <class T, Dtype kDtype>
struct Softshrink {
  static constexpr char kName[] = "softshrink";
  T lambda;
  JAXACTS_OP T Value(T x) const {
    return Select(Magnitude(x) <= lambda, T(0), x - CopySign(lambda, x));
  }
  JAXACTS_OP T Slope(T x) const { return Indicator<T>(Side(x)); }
  JAXACTS_OP T SlopeFromOutput(T y) const { return Indicator<T>(y != T(0)); }
  JAXACTS_OP Bool<T> Side(T x) const { return Magnitude(x) > lambda; }
  JAXACTS_OP T SlopeFromOutput(T, Bool<T> side) const { return Indicator<T>(side); }
};

template <class T, Dtype kDtype>
struct HardShrink {
  static constexpr char kName[] = "hard_shrink";
  T threshold;
  JAXACTS_OP T Value(T x) const { return Select(Magnitude(x) <= threshold, T(0), x); }
  JAXACTS_OP T Slope(T x) const { return Indicator<T>(Magnitude(x) > threshold); }
  JAXACTS_OP T SlopeFromOutput(T y) const { return Slope(y); }
};

template <class T, Dtype kDtype>
struct ThresholdedRelu {
  static constexpr char kName[] = "thresholded_relu";
  T threshold;
  JAXACTS_OP T Value(T x) const { return Select(x <= threshold, T(0), x); }
  JAXACTS_OP T Slope(T x) const { return Indicator<T>(Side(x)); }
  JAXACTS_OP T SlopeFromOutput(T y) const { return Slope(y); }
  JAXACTS_OP Bool<T> Side(T x) const { return x > threshold; }
  JAXACTS_OP T SlopeFromOutput(T, Bool<T> side) const { return Indicator<T>(side); }
};

template <class T, Dtype kDtype>
struct Abs {
  static constexpr char kName[] = "abs";
  JAXACTS_OP T Value(T x) const { return Magnitude(x); }
  JAXACTS_OP T Slope(T x) const { return SlopeFromOutput(x, Side(x)); }
  JAXACTS_OP Bool<T> Side(T x) const { return x > T(0); }
  JAXACTS_OP T SlopeFromOutput(T y, Bool<T> side) const {
    return Select(side, T(1), -Indicator<T>(y != T(0)));
  }
};

// Step functions have no Slope, and so no backward kernel: their gradient is a constant zero.
template <class T, Dtype kDtype>
struct Ceil {
  static constexpr char kName[] = "ceil";
  JAXACTS_OP T Value(T x) const { return RoundUp(x); }
};

template <class T, Dtype kDtype>
struct Floor {
  static constexpr char kName[] = "floor";
  JAXACTS_OP T Value(T x) const { return RoundDown(x); }
};

template <class T, Dtype kDtype>
struct Round {
  static constexpr char kName[] = "round";
  JAXACTS_OP T Value(T x) const { return RoundToEven(x); }
};

using PiecewiseLinearFamily =
    Activations<Identity, Relu, LeakyRelu, Brelu, Relu6, HardTanh, HardSigmoid, SparseSigmoid,
                Softshrink, HardShrink, ThresholdedRelu, Abs, Ceil, Floor, Round>;

}  // namespace jaxacts
