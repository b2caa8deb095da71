// The passes of softmax and log_softmax.
#pragma once

#include "ops/row_pass.h"

namespace jaxacts {

template <class T>
struct SoftmaxForward : RowPass<T> {
  static constexpr char kName[] = "softmax";
  struct Row {
    T peak, scale;
  };
  static JAXACTS_OP Row Finish(Peak<T> peak, Sums<T> sums) { return {peak.x, T(1) / sums.weight}; }
  static JAXACTS_OP T Map(T, T weight, T, Row row) { return weight * row.scale; }
};

template <class T>
struct LogSoftmaxForward : RowPass<T> {
  static constexpr char kName[] = "log_softmax";
  static constexpr double kExcludedResult = -kInfinity;
  struct Row {
    T peak, log_total;
  };
  static JAXACTS_OP Row Finish(Peak<T> peak, Sums<T> sums) { return {peak.x, Ln(sums.weight)}; }
  static JAXACTS_OP T Map(T x, T, T, Row row) { return (x - row.peak) - row.log_total; }
};

// dx = p (dy - sum(p dy)). Subtracting the peak's cotangent from dy changes nothing in exact
// arithmetic, and keeps the gradient of a saturated row from cancelling to zero.
template <class T, Save kSaved>
struct SoftmaxBackward : RowPass<T> {
  static constexpr char kName[] = "softmax";
  static constexpr Direction kDirection = Direction::kBackward;
  static constexpr Save kSave = kSaved;
  static constexpr bool kReadsDy = true, kPeakHasDy = true;
  static constexpr double kExcluded = kSaved == Save::kInput ? -kInfinity : 0;
  struct Row {
    T peak, peak_dy, scale, mean;
  };
  static JAXACTS_OP T Weight(T x, T peak) {
    if constexpr (kSaved == Save::kInput) return Exponential(x - peak);
    return x;
  }
  static JAXACTS_OP Sums<T> Accumulate(T weight, T dy, Peak<T> peak) {
    return {weight, weight * (dy - peak.dy)};
  }
  static JAXACTS_OP Sums<T> Rebase(Sums<T> sums, Peak<T> from, Peak<T> to) {
    const T scale = kSaved == Save::kInput ? Weight(from.x, to.x) : T(1);
    return {scale * sums.weight, scale * Fma(from.dy - to.dy, sums.weight, sums.cotangent)};
  }
  static JAXACTS_OP Row Finish(Peak<T> peak, Sums<T> sums) {
    // Saved probabilities sum to zero if all of them have underflowed.
    const T total = kSaved == Save::kInput ? sums.weight : MaxOrNan(sums.weight, T(kSmallest<T>));
    const T scale = T(1) / total;
    return {peak.x, peak.dy, kSaved == Save::kInput ? scale : T(1), sums.cotangent * scale};
  }
  static JAXACTS_OP T Map(T, T weight, T dy, Row row) {
    return weight * row.scale * ((dy - row.peak_dy) - row.mean);
  }
};

// dx = dy - p sum(dy). The output is the input shifted, so one kernel serves both.
template <class T>
struct LogSoftmaxBackward : RowPass<T> {
  static constexpr char kName[] = "log_softmax";
  static constexpr Direction kDirection = Direction::kBackward;
  static constexpr bool kReadsDy = true;
  struct Row {
    T peak, scale;
  };
  static JAXACTS_OP Sums<T> Accumulate(T weight, T dy, Peak<T>) { return {weight, dy}; }
  static JAXACTS_OP Row Finish(Peak<T> peak, Sums<T> sums) {
    return {peak.x, sums.cotangent / sums.weight};
  }
  static JAXACTS_OP T Map(T, T weight, T dy, Row row) { return Fma(-weight, row.scale, dy); }
};

}  // namespace jaxacts
