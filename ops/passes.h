// The passes that can be made of an activation. Each maps one Element, and knows no layout.
#pragma once

#include "ops/map_work.h"
#include "ops/math.h"

namespace jaxacts {

template <class T>
struct Element {
  T x[2], dy, column[2];  // Read.
  T y, dx[2];             // Written.
  T summand[2];           // Written, and summed over the rows.
  T kept;                 // Written forward. Backward it is x[0] without its bias.
  Bool<T> bits[2];        // Written forward, read backward.
};

// A flat piece has gradient 0 even under an infinite cotangent.
template <class T>
JAXACTS_OP T Chain(T slope, T cotangent) {
  return Select(slope == T(0), T(0), slope * cotangent);
}

template <class F>
struct Forward {
  static constexpr MapSignature kSignature{};
  F f;
  template <class T>
  JAXACTS_OP void operator()(Element<T>& e) const {
    e.y = f.Value(e.x[0]);
  }
};

template <class F>
struct ForwardWithMask {
  static constexpr MapSignature kSignature{.save = Save::kMask};
  F f;
  template <class T>
  JAXACTS_OP void operator()(Element<T>& e) const {
    e.y = f.Value(e.x[0]);
    e.bits[0] = f.Side(e.x[0]);
  }
};

template <class F>
struct BackwardFromInput {
  static constexpr MapSignature kSignature{Direction::kBackward, Save::kInput};
  F f;
  template <class T>
  JAXACTS_OP void operator()(Element<T>& e) const {
    e.dx[0] = Chain(f.Slope(e.x[0]), e.dy);
  }
};

template <class F>
struct BackwardFromOutput {
  static constexpr MapSignature kSignature{Direction::kBackward, Save::kOutput};
  F f;
  template <class T>
  JAXACTS_OP void operator()(Element<T>& e) const {
    e.dx[0] = Chain(f.SlopeFromOutput(e.x[0]), e.dy);
  }
};

template <class F>
struct BackwardFromMask {
  static constexpr MapSignature kSignature{Direction::kBackward, Save::kMask};
  F f;
  template <class T>
  JAXACTS_OP void operator()(Element<T>& e) const {
    e.dx[0] = Chain(f.SlopeFromOutput(e.x[0], e.bits[0]), e.dy);
  }
};

template <class Pass>
struct Biased : Pass {
  static constexpr MapSignature kSignature{Pass::kSignature.direction, Pass::kSignature.save,
                                           Pass::kSignature.arity, Columns::kBias,
                                           Pass::kSignature.mask_bits};
  template <class T>
  JAXACTS_OP void operator()(Element<T>& e) const {
    using Traits = MapTraits<kSignature>;
    const T unbiased = e.x[0];
    for (int i = 0; i < Traits::kColumnsRead; ++i) e.x[i] = e.x[i] + e.column[i];
    Pass::operator()(e);
    // The sum would have to be rounded, so the backward pass adds the bias again.
    if constexpr (Traits::kKeeps) e.kept = Select(e.bits[0], e.kept, unbiased);
    if constexpr (Traits::kSums) {
      for (int i = 0; i < Traits::kArity; ++i) e.summand[i] = e.dx[i];
    }
  }
};

// F's one parameter comes from the columns, and has a gradient.
template <class F>
struct LearnedForward {
  static constexpr MapSignature kSignature{.columns = Columns::kParameter};
  template <class T>
  JAXACTS_OP void operator()(Element<T>& e) const {
    e.y = F{e.column[0]}.Value(e.x[0]);
  }
};

template <class F>
struct LearnedBackward {
  static constexpr MapSignature kSignature{.direction = Direction::kBackward,
                                           .columns = Columns::kParameter};
  template <class T>
  JAXACTS_OP void operator()(Element<T>& e) const {
    const F f{e.column[0]};
    e.dx[0] = Chain(f.Slope(e.x[0]), e.dy);
    e.summand[0] = Chain(f.ParameterSlope(e.x[0]), e.dy);
  }
};

}  // namespace jaxacts
