// Curved, monotonic relatives of relu.
#pragma once

#include "ops/family.h"
#include "ops/math.h"

namespace jaxacts {

template <class T, Dtype kDtype>
struct Elu {
  static constexpr char kName[] = "elu";
  T alpha;
  JAXACTS_OP T Value(T x) const { return Select(x > T(0), x, alpha * ExpMinusOne<kDtype>(x)); }
  JAXACTS_OP T Slope(T x) const { return Select(x > T(0), T(1), alpha * Exponential(x)); }
  JAXACTS_OP T SlopeFromOutput(T y) const {
    return Select(y > T(0), T(1), PositivePart(y + alpha));
  }
};

template <class T, Dtype kDtype>
struct Selu {
  static constexpr char kName[] = "selu";
  static constexpr double kScale = 1.0507009873554805, kLimit = kScale * 1.6732632423543772;
  JAXACTS_OP T Value(T x) const {
    return Select(x > T(0), T(kScale) * x, T(kLimit) * ExpMinusOne<kDtype>(x));
  }
  JAXACTS_OP T Slope(T x) const { return Select(x > T(0), T(kScale), T(kLimit) * Exponential(x)); }
  JAXACTS_OP T SlopeFromOutput(T y) const {
    return Select(y > T(0), T(kScale), PositivePart(y + T(kLimit)));
  }
};

template <class T, Dtype kDtype>
struct Celu {
  static constexpr char kName[] = "celu";
  T alpha, rate;
  JAXACTS_SETUP explicit Celu(T alpha) : alpha(alpha), rate(T(1) / alpha) {}
  JAXACTS_OP T Value(T x) const {
    return Select(x > T(0), x, alpha * ExpMinusOne<kDtype>(x * rate));
  }
  JAXACTS_OP T Slope(T x) const { return Select(x >= T(0), T(1), Exponential(x * rate)); }
  JAXACTS_OP T SlopeFromOutput(T y) const {
    return Select(y > T(0), T(1), PositivePart(Fma(y, rate, T(1))));
  }
};

template <class T, Dtype kDtype>
struct Softplus {
  static constexpr char kName[] = "softplus";
  JAXACTS_OP T Value(T x) const {
    const T excess = LogOnePlus<kDtype>(Exponential(-Magnitude(x)));
    return ExactAtZero<kDtype>(x, kLn2, PositivePart(x) + excess);
  }
  JAXACTS_OP T Slope(T x) const { return ExactAtZero<kDtype>(x, 0.5, Logistic(x)); }
  JAXACTS_OP T SlopeFromOutput(T y) const {
    return ExactAtZero<kDtype>(y - T(kLn2), 0.5, -ExpMinusOne<kDtype>(-y));
  }
};

template <class T, Dtype kDtype>
struct LogSigmoid {
  static constexpr char kName[] = "log_sigmoid";
  using Mirror = Softplus<T, kDtype>;
  JAXACTS_OP T Value(T x) const { return -Mirror().Value(-x); }
  JAXACTS_OP T Slope(T x) const { return Mirror().Slope(-x); }
  JAXACTS_OP T SlopeFromOutput(T y) const { return Mirror().SlopeFromOutput(-y); }
};

template <class T, Dtype kDtype>
struct SoftRelu {
  static constexpr char kName[] = "soft_relu";
  using Unclipped = Softplus<T, kDtype>;
  T threshold;
  JAXACTS_OP T Value(T x) const {
    x = Clamp(x, -threshold, threshold);
    if constexpr (kIs16Bit<kDtype>) return Unclipped().Value(x);
    // On a flat piece the accuracy contract makes no allowance for a perturbed x.
    return PositivePart(x) + LogOnePlus<kDtype>(TightExponential(-Magnitude(x)));
  }
  JAXACTS_OP T Slope(T x) const { return Select(Side(x), Unclipped().Slope(x), T(0)); }
  JAXACTS_OP Bool<T> Side(T x) const { return !(Magnitude(x) >= threshold); }  // Or NaN.
  JAXACTS_OP T SlopeFromOutput(T y, Bool<T> side) const {
    return Select(side, Unclipped().SlopeFromOutput(y), T(0));
  }
};

template <class T, Dtype kDtype>
struct Squareplus {
  static constexpr char kName[] = "squareplus";
  T b;
  JAXACTS_OP T Value(T x) const { return PositivePart(x) + Excess(x); }
  JAXACTS_OP T Slope(T x) const {
    const T tail = Quotient(Excess(x), Hypotenuse(x));
    return Select(x > T(0), T(1) - tail, tail);
  }
  JAXACTS_OP T SlopeFromOutput(T y) const {
    const T r = Rcp(MaxOrNan(y, T(kSmallest<T>)));
    return Select(y <= T(0), T(0), Rcp(Fma(T(0.25) * b * r, r, T(1))));
  }

  // sqrt(x^2 + b), kept above zero for b = 0.
  JAXACTS_OP T Hypotenuse(T x) const {
    const T square = Fma(x, x, b);
    const T root = SquareRoot<kDtype>(Max(square, T(kSmallest<T>)));
    return Select(square < T(kLargest<T>), root, Magnitude(x));
  }
  // y - relu(x), without the cancellation in x + sqrt(x^2 + b).
  JAXACTS_OP T Excess(T x) const { return Quotient(T(0.5) * b, Hypotenuse(x) + Magnitude(x)); }
  // Correctly rounded where the stored type would show it, as in squareplus(0) = 1.
  static JAXACTS_OP T Quotient(T a, T divisor) {
    return kIs16Bit<kDtype> ? a * Rcp(divisor) : a / divisor;
  }
};

template <class T, Dtype kDtype>
struct SparsePlus {
  static constexpr char kName[] = "sparse_plus";
  JAXACTS_OP T Value(T x) const { return Select(x >= T(1), x, Slope(x) * Slope(x)); }
  JAXACTS_OP T Slope(T x) const { return Clamp(Fma(x, T(0.5), T(0.5)), T(0), T(1)); }
  JAXACTS_OP T SlopeFromOutput(T y) const { return Select(y >= T(1), T(1), FastSqrt(y)); }
};

template <class T, Dtype kDtype>
struct SquaredRelu {
  static constexpr char kName[] = "squared_relu";
  static constexpr bool kFusesBias = true, kFusesGate = true;
  JAXACTS_OP T Value(T x) const { return PositivePart(x) * PositivePart(x); }
  JAXACTS_OP T Slope(T x) const { return T(2) * PositivePart(x); }
  JAXACTS_OP T SlopeFromOutput(T y) const { return T(2) * FastSqrt(y); }
};

using RectifiersFamily = Activations<Elu, Selu, Celu, Softplus, LogSigmoid, SoftRelu, Squareplus,
                                     SparsePlus, SquaredRelu>;

}  // namespace jaxacts
