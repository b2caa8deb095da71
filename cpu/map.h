// The inner loop of every elementwise pass.
#pragma once

#include "cpu/lanes.h"
#include "cpu/map_driver.h"
#include "ops/passes.h"

namespace jaxacts {
namespace {

template <class Pass, int kDigits>
void MapSpan(const void* erased, const Span& pointers, int64_t length) {
  using Traits = MapTraits<Pass::kSignature>;
  using L = Lanes<kDigits>;
  using Wide = WideLanes<kDigits>;
  using S = typename L::Stored;
  using Number = typename L::Number;
  // Copies, which the stores cannot alias.
  const Pass pass = *static_cast<const Pass*>(erased);
  const Span span = pointers;
  for (int64_t step = 0; step < length; step += kSpanStep) {
    uint16_t sides = 0;
    if constexpr (Traits::kMasked && Traits::kBackward) memcpy(&sides, span.mask + step / 8, 2);
    // At most two vectors in a turn: more would cost build time and buy no speed.
#pragma GCC unroll 2
    for (int lane = 0; lane < kSpanStep; lane += L::kCount) {
      const int64_t i = step + lane;
      Element<typename L::Real> e;
#pragma GCC unroll 2
      for (int h = 0; h < Traits::kArity; ++h) {
        e.x[h] = L::Load(static_cast<const S*>(span.x[h]) + i);
        if constexpr (Traits::kReadsColumns)
          e.column[h] = Wide::Load(static_cast<const Number*>(span.columns[h]) + i);
      }
      if constexpr (Traits::kBackward) e.dy = L::Load(static_cast<const S*>(span.dy) + i);
      if constexpr (Traits::kMasked && Traits::kBackward) e.side = L::FromBits(sides >> lane);
      pass(e);
      if constexpr (Traits::kBackward) {
#pragma GCC unroll 2
        for (int h = 0; h < Traits::kArity; ++h) {
          L::Store(static_cast<S*>(span.dx[h]) + i, e.dx[h]);
          if constexpr (Traits::kSums) {
            Number* sums = static_cast<Number*>(span.sums[h]) + i;
            Wide::Store(sums, Wide::Load(sums) + e.summand[h]);
          }
        }
      } else {
        L::Store(static_cast<S*>(span.y) + i, e.y);
        if constexpr (Traits::kMasked) sides |= L::ToBits(e.side) << lane;
      }
    }
    if constexpr (Traits::kMasked && !Traits::kBackward) memcpy(span.mask + step / 8, &sides, 2);
  }
}

}  // namespace
}  // namespace jaxacts
