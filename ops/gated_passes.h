// The passes of f(gate) * up.
//
// From the output, the backward pass has y and the gate, and up is y / f(gate). Near a zero of f, y
// says nothing of up, but up's gradient is negligible. There the forward pass keeps up * f'(gate)
// in the gate's place, and sets the first bit.
#pragma once

#include "ops/passes.h"

namespace jaxacts {

// A functor that also changes up, to Up(up). That has a slope of 1, or of 0 where it Clips.
template <class F>
concept ChangesUp = requires { &F::Up; };

template <class F, class T>
JAXACTS_OP T UpFactor(const F& f, T up) {
  if constexpr (ChangesUp<F>) return f.Up(up);
  return up;
}

template <class F>
struct GatedForward {
  static constexpr MapSignature kSignature{.arity = 2};
  F f;
  template <class T>
  JAXACTS_OP void operator()(Element<T>& e) const {
    e.y = f.Value(e.x[0]) * UpFactor(f, e.x[1]);
  }
};

template <class F>
struct GatedBackward {
  static constexpr MapSignature kSignature{.direction = Direction::kBackward, .arity = 2};
  F f;
  template <class T>
  JAXACTS_OP void operator()(Element<T>& e) const {
    e.dx[0] = Chain(f.Slope(e.x[0]), e.dy * UpFactor(f, e.x[1]));
    e.dx[1] = Chain(f.Value(e.x[0]), e.dy);
    if constexpr (ChangesUp<F>) e.dx[1] = Select(f.Clips(e.x[1]), T(0), e.dx[1]);
  }
};

// Below this, f(gate) counts as 0. It balances that error against y's underflow above it.
template <Dtype kDtype>
inline constexpr double kNegligible = kDtype == kFloat16   ? 0x1p-12
                                      : kDtype == kFloat64 ? 0x1p-500
                                                           : 0x1p-61;

template <class F, Dtype kDtype>
struct GatedForwardWithMask {
  static constexpr MapSignature kSignature{
      .save = Save::kMask, .arity = 2, .mask_bits = 1 + ChangesUp<F>};
  F f;
  template <class T>
  JAXACTS_OP void operator()(Element<T>& e) const {
    const T gate = e.x[0], up = UpFactor(f, e.x[1]), value = f.Value(gate), slope = f.Slope(gate);
    // The second term leaves out a tail, where the value has merely underflowed before the slope.
    const T size =
        Fma(Magnitude(value), T(1 / kNegligible<kDtype>), Magnitude(gate) * T(64 * kSmallest<T>));
    e.y = value * up;
    e.bits[0] = size < Min(Magnitude(slope), T(1));
    e.kept = Select(e.bits[0], up * slope, gate);
    if constexpr (ChangesUp<F>) e.bits[1] = f.Clips(e.x[1]);
  }
};

template <class F>
struct GatedBackwardFromMask {
  static constexpr MapSignature kSignature{.direction = Direction::kBackward,
                                           .save = Save::kMask,
                                           .arity = 2,
                                           .mask_bits = 1 + ChangesUp<F>};
  F f;
  template <class T>
  JAXACTS_OP void operator()(Element<T>& e) const {
    // The value is the very one that made y, so its error cancels.
    const T value = f.Value(e.x[0]), y = e.x[1];
    // The scale keeps the reciprocal of a huge value normal.
    const T scale = Select(Magnitude(value) > T(1), T(0x1p-32), T(1));
    const Bool<T> replaced = e.bits[0], vanishes = Magnitude(value) < T(kSmallest<T>);
    const T ratio = Select(vanishes, T(0), f.Slope(e.x[0]) * Rcp(value * scale));
    // In this order, an up near the largest number does not overflow before dy has scaled it.
    e.dx[0] = Select(replaced, e.kept, y * scale) * Select(replaced, e.dy, Chain(ratio, e.dy));
    e.dx[1] = Select(replaced || vanishes, T(0), value * e.dy);
    if constexpr (ChangesUp<F>) e.dx[1] = Select(e.bits[1], T(0), e.dx[1]);
  }
};

}  // namespace jaxacts
