// The inner loop of every elementwise pass.
#pragma once

#include "cpu/lanes.h"
#include "cpu/map_driver.h"
#include "ops/passes.h"

namespace jaxacts {
namespace {

template <class Traits, Dtype kDtype, class T>
JAXACTS_OP void Read(const Span& span, int64_t i, Element<T>& e) {
  using L = Lanes<kDtype>;
#pragma GCC unroll 2
  for (int h = 0; h < Traits::kArity; ++h) {
    e.x[h] = L::Load(static_cast<const typename L::Stored*>(span.x[h]) + i);
    if constexpr (Traits::kReadsColumns) {
      e.column[h] =
          WideLanes<kDtype>::Load(static_cast<const typename L::Number*>(span.columns[h]) + i);
    }
  }
  if constexpr (Traits::kBackward)
    e.dy = L::Load(static_cast<const typename L::Stored*>(span.dy) + i);
}

template <class Traits, Dtype kDtype, class T>
JAXACTS_OP void Write(const Span& span, int64_t i, const Element<T>& e) {
  using L = Lanes<kDtype>;
  if constexpr (Traits::kBackward) {
#pragma GCC unroll 2
    for (int h = 0; h < Traits::kArity; ++h) {
      L::Store(static_cast<typename L::Stored*>(span.dx[h]) + i, e.dx[h]);
      if constexpr (Traits::kSums) {
        auto* sums = static_cast<typename L::Number*>(span.sums[h]) + i;
        WideLanes<kDtype>::Store(sums, WideLanes<kDtype>::Load(sums) + e.summand[h]);
      }
    }
  } else {
    L::Store(static_cast<typename L::Stored*>(span.y) + i, e.y);
  }
}

template <class Pass, Dtype kDtype>
void MapSpan(const void* erased, const Span& pointers, int64_t length) {
  using Traits = MapTraits<Pass::kSignature>;
  using L = Lanes<kDtype>;
  // Copies, which the stores cannot alias.
  const Pass pass = *static_cast<const Pass*>(erased);
  const Span span = pointers;
  // One vector's chain of dependent instructions is longer than a processor looks ahead. So several
  // are loaded before any is stored, which lets the compiler interleave them.
  constexpr int kWays = L::kCount >= 8 ? kSpanStep / L::kCount : 1;
  for (int64_t step = 0; step < length; step += kSpanStep) {
    uint32_t sides = 0;
    if constexpr (Traits::kMasked && Traits::kBackward) memcpy(&sides, span.mask + step / 8, 4);
#pragma GCC unroll 1
    for (int first = 0; first < kSpanStep; first += kWays * L::kCount) {
      Element<typename L::Real> elements[kWays];
#pragma GCC unroll 4
      for (int way = 0; way < kWays; ++way) {
        const int lane = first + way * L::kCount;
        if constexpr (Traits::kMasked && Traits::kBackward)
          elements[way].side = L::FromBits(sides >> lane);
        Read<Traits, kDtype>(span, step + lane, elements[way]);
        pass(elements[way]);
      }
#pragma GCC unroll 4
      for (int way = 0; way < kWays; ++way) {
        const int lane = first + way * L::kCount;
        Write<Traits, kDtype>(span, step + lane, elements[way]);
        if constexpr (Traits::kMasked && !Traits::kBackward)
          sides |= L::ToBits(elements[way].side) << lane;
      }
    }
    if constexpr (Traits::kMasked && !Traits::kBackward) memcpy(span.mask + step / 8, &sides, 4);
  }
}

}  // namespace
}  // namespace jaxacts
