// The passes of softmax and log_softmax.
#pragma once

#include "ops/exp_sum.h"
#include "ops/family.h"
#include "ops/row_pass.h"

namespace jaxacts {

template <class T>
struct SoftmaxForward : RowPass<T> {
  static constexpr char kName[] = "softmax";
  static constexpr RowSignature kSignature{.out = "y"};
  struct Sums {
    T total;
  };
  struct Row {
    T scale;
  };

  static JAXACTS_OP void Accumulate(Sums& sums, RowElement<T> e, Peak<T>) {
    sums.total = sums.total + e.weight;
  }
  static JAXACTS_OP Sums Rebase(Sums sums, Peak<T> from, Peak<T> to) {
    return {sums.total * Exponential(from.x - to.x)};
  }
  static JAXACTS_OP Row Finish(Peak<T>, Sums sums, const auto&) { return {RefinedRcp(sums.total)}; }
  static JAXACTS_OP T Map(RowElement<T> e, Row row) { return e.weight * row.scale; }
};

// dx = p (dy - sum(p dy)). Subtracting the peak's cotangent from dy changes nothing in exact
// arithmetic, and keeps the gradient of a saturated row from cancelling to zero.
template <class T, Save kSaved>
struct SoftmaxBackward : RowPass<T> {
  static constexpr char kName[] = "softmax";
  static constexpr RowSignature kSignature{
      .direction = Direction::kBackward, .save = kSaved, .second = "dy", .out = "dx"};
  static constexpr bool kNeedsSecondAtPeak = true, kFromInput = kSaved == Save::kInput;
  static constexpr double kExcludedX = kFromInput ? -kInfinity : 0;
  struct Sums {
    T total, weighted_dy;
  };
  struct Row {
    T peak_dy, scale, scaled_mean;
  };

  static JAXACTS_OP T Weight(T x, T peak) { return kFromInput ? Decay(x - peak) : x; }
  static JAXACTS_OP void Accumulate(Sums& sums, RowElement<T> e, Peak<T> peak) {
    sums = {sums.total + e.weight, Fma(e.weight, e.second - peak.second, sums.weighted_dy)};
  }
  static JAXACTS_OP Sums Rebase(Sums sums, Peak<T> from, Peak<T> to) {
    const T scale = kFromInput ? Exponential(from.x - to.x) : T(1);
    return {scale * sums.total, scale * Fma(from.second - to.second, sums.total, sums.weighted_dy)};
  }
  static JAXACTS_OP Row Finish(Peak<T> peak, Sums sums, const auto&) {
    // Saved probabilities sum to zero if all of them have underflowed.
    const T inverse = RefinedRcp(kFromInput ? sums.total : MaxOrNan(sums.total, T(kSmallest<T>)));
    const T scale = kFromInput ? inverse : T(1);
    return {peak.second, scale, sums.weighted_dy * inverse * scale};
  }
  static JAXACTS_OP T Map(RowElement<T> e, Row row) {
    return e.weight * Fma(e.second - row.peak_dy, row.scale, -row.scaled_mean);
  }
};

template <class T>
struct LogSoftmaxForward : RowPass<T> {
  static constexpr char kName[] = "log_softmax";
  static constexpr RowSignature kSignature{.out = "y"};
  using Sums = ExpSum<T>;
  struct Row {
    T peak, log_total;
  };

  static JAXACTS_OP void Accumulate(Sums& sums, RowElement<T> e, Peak<T>) { sums.Add(e.weight); }
  static JAXACTS_OP Sums Rebase(Sums sums, Peak<T> from, Peak<T> to) {
    return sums.Scaled(Exponential(from.x - to.x));
  }
  static JAXACTS_OP Row Finish(Peak<T> peak, Sums sums, const auto&) {
    return {peak.x, sums.Log()};
  }
  static JAXACTS_OP T Map(RowElement<T> e, Row row) { return (e.x - row.peak) - row.log_total; }
  static JAXACTS_OP T MapExcluded(Position<T>, Row) { return T(-kInfinity); }
};

// dx = dy - p sum(dy). The output is the input shifted, so one kernel serves both.
//
// With total = ones + rest, that is (ones dy - weight sum(dy)) / total + dy rest / total. For a
// cotangent at a confident peak alone, the first term is exactly 0 and the second keeps its digits.
template <class T>
struct LogSoftmaxBackward : RowPass<T> {
  static constexpr char kName[] = "log_softmax";
  static constexpr RowSignature kSignature{
      .direction = Direction::kBackward, .second = "dy", .out = "dx"};
  static constexpr bool kTakesOutputForInput = true;
  struct Sums {
    ExpSum<T> weights;
    T dy;
  };
  struct Row {
    T dy_per_one, share_of_ones, share_of_rest;
  };

  static JAXACTS_OP void Accumulate(Sums& sums, RowElement<T> e, Peak<T>) {
    sums.weights.Add(e.weight);
    sums.dy = sums.dy + e.second;
  }
  static JAXACTS_OP Sums Rebase(Sums sums, Peak<T> from, Peak<T> to) {
    return {sums.weights.Scaled(Exponential(from.x - to.x)), sums.dy};
  }
  static JAXACTS_OP Row Finish(Peak<T>, Sums sums, const auto&) {
    const auto [ones, rest] = sums.weights;
    const T inverse = RefinedRcp(ones + rest);
    return {sums.dy * RefinedRcp(ones), ones * inverse, rest * inverse};
  }
  static JAXACTS_OP T Map(RowElement<T> e, Row row) {
    const T among_ones = Fma(-e.weight, row.dy_per_one, e.second);
    return Fma(among_ones, row.share_of_ones, e.second * row.share_of_rest);
  }
};

struct SoftmaxFamily {
  template <class T>
  using Passes =
      RowPasses<SoftmaxForward<T>, SoftmaxBackward<T, Save::kInput>,
                SoftmaxBackward<T, Save::kOutput>, LogSoftmaxForward<T>, LogSoftmaxBackward<T>>;
};

}  // namespace jaxacts
