// The passes of the cross-entropy, and what a row adds to them.
#pragma once

#include "ops/indexing.h"
#include "ops/row_pass.h"

namespace jaxacts {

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

}  // namespace jaxacts
