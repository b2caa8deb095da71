// What the passes of the softmax family have in common. Each sees a row three times:
//
//   1. Raise finds its Peak.
//   2. Accumulate adds up its Sums from each element's Weight, which is relative to that peak.
//   3. Map turns each element into a result, given the Row that Finish makes of the two.
//
// A launcher may take the first two steps on pieces of a row, and Rebase their sums onto one peak.
// An element that `where` excludes is read as (kExcluded, 0) and written as kExcludedResult.
#pragma once

#include "ops/math.h"
#include "ops/signature.h"

namespace jaxacts {

// The largest x, and the cotangent there.
template <class T>
struct Peak {
  T x, dy;
};

template <class T>
struct Sums {
  T weight, cotangent;
};

// Finite, so that a piece that holds nothing but -inf has weights of 0 and not NaN.
template <class T>
JAXACTS_OP Peak<T> LowestPeak() {
  return {T(-kLargest<T>), T(0)};
}

template <class T>
JAXACTS_OP Sums<T> operator+(Sums<T> a, Sums<T> b) {
  return {a.weight + b.weight, a.cotangent + b.cotangent};
}

// What a pass does unless it says otherwise.
template <class T>
struct RowPass {
  static constexpr Direction kDirection = Direction::kForward;
  static constexpr Save kSave = Save::kInput;
  static constexpr bool kReadsDy = false, kPeakHasDy = false, kReduces = true, kMaps = true;
  static constexpr double kExcluded = -kInfinity, kExcludedResult = 0;

  static JAXACTS_OP T Weight(T x, T peak) { return Exponential(x - peak); }
  static JAXACTS_OP Sums<T> Accumulate(T weight, T, Peak<T>) { return {weight, T(0)}; }
  static JAXACTS_OP Sums<T> Rebase(Sums<T> sums, Peak<T> from, Peak<T> to) {
    return {sums.weight * Weight(from.x, to.x), sums.cotangent};
  }
};

template <class Pass, class T>
JAXACTS_OP Peak<T> Raise(Peak<T> peak, T x, T dy) {
  if constexpr (Pass::kPeakHasDy) {
    return {Max(x, peak.x), Select(x > peak.x, dy, peak.dy)};
  } else {
    return {Max(x, peak.x), T(0)};
  }
}

// Symmetric even at a tie, so that two threads that swap their peaks end up with the same one.
template <class Pass, class T>
JAXACTS_OP Peak<T> Higher(Peak<T> a, Peak<T> b) {
  const Peak<T> raised = Raise<Pass>(a, b.x, b.dy);
  if constexpr (Pass::kPeakHasDy) return {raised.x, Select(a.x == b.x, Max(a.dy, b.dy), raised.dy)};
  return raised;
}

}  // namespace jaxacts
