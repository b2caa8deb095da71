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
    if (h < Traits::kColumnsRead) {
      e.column[h] =
          WideLanes<kDtype>::Load(static_cast<const typename L::Number*>(span.columns[h]) + i);
    }
  }
  e.kept = e.x[0];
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
    if constexpr (Traits::kKeeps) L::Store(static_cast<typename L::Stored*>(span.kept) + i, e.kept);
  }
}

// A step's part of the mask, as one word for each of an element's bits.
template <int kBits>
struct StepMask {
  uint32_t words[kBits ? kBits : 1] = {};

  JAXACTS_OP void Load(const uint8_t* bytes) {
    if constexpr (kBits == 1) {
      memcpy(words, bytes, 4);
    } else {
      for (int i = 0; i < 4 * kBits; ++i) words[i % kBits] |= uint32_t(bytes[i]) << i / kBits * 8;
    }
  }

  JAXACTS_OP void Store(uint8_t* bytes) const {
    if constexpr (kBits == 1) {
      memcpy(bytes, words, 4);
    } else {
      for (int i = 0; i < 4 * kBits; ++i) bytes[i] = words[i % kBits] >> i / kBits * 8;
    }
  }
};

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
  constexpr int kBits = Traits::kMaskBits;
  for (int64_t step = 0; step < length; step += kSpanStep) {
    StepMask<kBits> mask;
    if constexpr (Traits::kMasked && Traits::kBackward) mask.Load(span.mask + step / 8 * kBits);
#pragma GCC unroll 1
    for (int first = 0; first < kSpanStep; first += kWays * L::kCount) {
      Element<typename L::Real> elements[kWays];
#pragma GCC unroll 4
      for (int way = 0; way < kWays; ++way) {
        const int lane = first + way * L::kCount;
        if constexpr (Traits::kBackward) {
          for (int b = 0; b < kBits; ++b)
            elements[way].bits[b] = L::FromBits(mask.words[b] >> lane);
        }
        Read<Traits, kDtype>(span, step + lane, elements[way]);
        pass(elements[way]);
      }
#pragma GCC unroll 4
      for (int way = 0; way < kWays; ++way) {
        const int lane = first + way * L::kCount;
        Write<Traits, kDtype>(span, step + lane, elements[way]);
        if constexpr (!Traits::kBackward) {
          for (int b = 0; b < kBits; ++b) mask.words[b] |= L::ToBits(elements[way].bits[b]) << lane;
        }
      }
    }
    if constexpr (Traits::kMasked && !Traits::kBackward) mask.Store(span.mask + step / 8 * kBits);
  }
}

}  // namespace
}  // namespace jaxacts
