#pragma once

#include <hardware.h>

namespace jaxacts {

// c0 + c1 x + c2 x^2 + ...
template <class T, class... Higher>
JAXACTS_OP T Horner(T x, double c0, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return T(c0);
  } else {
    return Fma(Horner(x, higher...), x, T(c0));
  }
}

}  // namespace jaxacts
