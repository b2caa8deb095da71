// The softmax family. Every pass sees a row three times:
//
//   1. Raise finds its Peak.
//   2. Accumulate adds up its Sums from each element's Weight, which is relative to that peak.
//   3. Map turns each element into a result, given the Row that Finish makes of the two.
//
// A launcher may take the first two steps on pieces of a row, and Rebase their sums onto one peak.
// An element that `where` excludes is read as (kExcluded, 0) and written as kExcludedResult.
#pragma once

#include "ops/indexing.h"
#include "ops/kernel_table.h"
#include "ops/math.h"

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

// The launchers write the loss themselves, with CrossEntropyRow.
template <class T>
struct CrossEntropyForward : RowPass<T> {
  static constexpr char kName[] = "cross_entropy";
  static constexpr bool kMaps = false;
};

// dx = dy p. The launchers then write the label's element again, with CrossEntropyRow::AtLabel.
template <class T>
struct CrossEntropyBackward : RowPass<T> {
  static constexpr char kName[] = "cross_entropy";
  static constexpr Direction kDirection = Direction::kBackward;
  static constexpr bool kReduces = false;
  struct Row {
    T peak, scale;
  };
  static JAXACTS_OP T Map(T, T weight, T, Row row) {
    // An ignored row has gradient 0 even if it holds a NaN.
    return Select(row.scale == T(0), T(0), weight * row.scale);
  }
};

// One row's part in the cross-entropy. R is float or double.
template <class R>
struct CrossEntropyRow {
  const RowWork& work;
  int64_t row;

  JAXACTS_OP int32_t Label() const { return work.labels[row]; }
  JAXACTS_OP bool IsClass() const { return Label() >= 0 && Label() < work.length; }
  JAXACTS_OP R& At(void* array) const { return static_cast<R*>(array)[row]; }
  JAXACTS_OP bool IsIgnored(R total) const {
    return Label() == kIgnoredLabel || (work.where != nullptr && total == 0);
  }

  // `logit` is x at the label, or anything if that is no class.
  JAXACTS_OP void Write(R peak, R total, R logit) const {
    At(work.peak) = peak;
    At(work.total) = total;
    At(work.loss) = IsIgnored(total) ? R(0) : IsClass() ? (peak - logit) + Ln(total) : R(kNan);
  }

  JAXACTS_OP R Cotangent() const {
    return IsIgnored(At(work.total)) ? R(0) : IsClass() ? At(work.loss) : R(kNan);
  }
  JAXACTS_OP R Scale() const { return Cotangent() == 0 ? R(0) : Cotangent() / At(work.total); }

  // The gradient at the label, whose logit is given: dy (p - 1).
  JAXACTS_OP R AtLabel(R logit) const {
    const bool kept =
        work.where == nullptr ||
        work.where[BroadcastOffset(work.where_rows, row) + Label() * work.where_stride];
    const bool counts = kept && Scale() != 0;
    return (counts ? Exponential(logit - At(work.peak)) * Scale() : 0) - Cotangent();
  }
};

template <class Backend, class Pass>
void AddRowKernel(KernelTable& table, Save save = Pass::kSave) {
  table.Add(RowKernel{Pass::kName, Pass::kDirection, save, Backend::kDigits,
                      Backend::template Rows<Pass>});
}

// Backend has Real, kDigits and Rows<Pass>(work, context).
template <class Backend>
void AddRowKernels(KernelTable& table) {
  using T = typename Backend::Real;
  AddRowKernel<Backend, SoftmaxForward<T>>(table);
  AddRowKernel<Backend, SoftmaxBackward<T, Save::kInput>>(table);
  AddRowKernel<Backend, SoftmaxBackward<T, Save::kOutput>>(table);
  AddRowKernel<Backend, LogSoftmaxForward<T>>(table);
  AddRowKernel<Backend, LogSoftmaxBackward<T>>(table, Save::kInput);
  AddRowKernel<Backend, LogSoftmaxBackward<T>>(table, Save::kOutput);
  AddRowKernel<Backend, CrossEntropyForward<T>>(table);
  AddRowKernel<Backend, CrossEntropyBackward<T>>(table);
}

}  // namespace jaxacts
