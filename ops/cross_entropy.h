// The cross-entropy as the first release called it, which its exported programs still do.
// Today's losses use ops/logit_statistics.h.
#pragma once

#include "ops/exp_sum.h"
#include "ops/row_pass.h"

namespace jaxacts {

// `value` for a row that counts, 0 for one that is ignored or wholly excluded, and NaN for one
// whose label is no class.
template <class T>
JAXACTS_OP T IfLabelled(T value, Position<T> label, T total, const auto& arrays) {
  constexpr int kIgnoredLabel = -1;
  const T checked = Select(arrays.Contains(label), value, T(kNan));
  const T counted = arrays.HasWhere() ? Select(total == T(0), T(0), checked) : checked;
  return Select(label == PositionLike(T(), kIgnoredLabel), T(0), counted);
}

template <class T>
struct CrossEntropyForward : RowPass<T> {
  static constexpr char kName[] = "cross_entropy";
  static constexpr bool kIsOftenStrided = false, kIsRetired = true;
  enum Operands { kLabels };
  enum Results { kLoss, kPeak, kTotal };
  static constexpr RowSignature kSignature{.operands = {{"labels", true}},
                                           .results = {{"loss"}, {"peak"}, {"total"}}};
  using Sums = ExpSum<T>;

  static JAXACTS_OP void Accumulate(Sums& sums, RowElement<T> e, Peak<T>) { sums.Add(e.weight); }
  static JAXACTS_OP Sums Rebase(Sums sums, Peak<T> from, Peak<T> to) {
    return sums.Scaled(Exponential(from.x - to.x));
  }
  static JAXACTS_OP void Finish(Peak<T> peak, Sums sums, const auto& arrays) {
    const Position<T> label = arrays.Position(kLabels);
    const T loss = (peak.x - arrays.At(label)) + sums.Log();
    arrays.SetResult(kLoss, IfLabelled(loss, label, sums.Total(), arrays));
    arrays.SetResult(kPeak, peak.x);
    arrays.SetResult(kTotal, sums.Total());
  }
};

// dx = dloss (p - 1) at the label, and dloss p elsewhere.
template <class T>
struct CrossEntropyBackward : RowPass<T> {
  static constexpr char kName[] = "cross_entropy";
  static constexpr bool kIsOftenStrided = false, kIsRetired = true;
  enum Operands { kLabels, kPeak, kTotal, kDloss };
  static constexpr RowSignature kSignature{
      .direction = Direction::kBackward,
      .operands = {{"labels", true}, {"peak"}, {"total"}, {"dloss"}},
      .out = "dx"};
  struct Row {
    T peak, dloss, scale;
    Position<T> label;
  };

  static JAXACTS_OP Row Start(const auto& arrays) {
    const Position<T> label = arrays.Position(kLabels);
    const T total = arrays.Operand(kTotal), given = arrays.Operand(kDloss);
    const T dloss = Select(given == T(0), T(0), IfLabelled(given, label, total, arrays));
    return {arrays.Operand(kPeak), dloss, dloss * RefinedRcp(total), label};
  }
  static JAXACTS_OP T Map(RowElement<T> e, Row row) {
    // A row without a cotangent has gradient 0 even if it holds a NaN.
    return Select(row.dloss == T(0), T(0), Fma(e.weight, row.scale, MapExcluded(e.position, row)));
  }
  static JAXACTS_OP T MapExcluded(Position<T> position, Row row) {
    return Select(position == row.label, -row.dloss, T(0));
  }
};

}  // namespace jaxacts
