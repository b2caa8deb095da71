#pragma once

#include "ops/math.h"

namespace jaxacts {

// The sum of exp(x - peak) over a row. The peak's own 1 is kept apart from the smaller terms, which
// it would round away in a confident row: their sum is that row's loss and gradient.
template <class T>
struct ExpSum {
  T ones, rest;

  JAXACTS_OP void Add(T weight) {
    const Bool<T> is_small = weight < T(1);
    ones = Select(is_small, ones, ones + weight);
    rest = Select(is_small, rest + weight, rest);
  }

  JAXACTS_OP ExpSum Scaled(T factor) const {
    const Bool<T> is_small = factor < T(1);
    return {Select(is_small, T(0), ones * factor), Select(is_small, Total(), rest) * factor};
  }

  JAXACTS_OP T Total() const { return ones + rest; }
  JAXACTS_OP T TotalMinusOne() const { return (ones - T(1)) + rest; }

  JAXACTS_OP T Log() const {
    const T excess = TotalMinusOne();
    return Select(excess >= T(0) && excess < T(1), LogOnePlus<kFloat32>(excess),
                  Log2(Total()) * T(kLn2));
  }
};

}  // namespace jaxacts
