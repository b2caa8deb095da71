// The 16-bit passes that look their results up, where that beats the formula.
#pragma once

#include <initializer_list>
#include <string_view>

#include "cpu/elementwise/loop.h"
#include "cpu/elementwise/tables.h"
#include "ops/gated_passes.h"

namespace jaxacts {
namespace {

// Where one vector's inputs are in their group.
struct Indices {
  const uint16_t* group;
  int first, spacing;

  // With AVX2 the lookups wait for the load ports, so two neighbours share a load.
  JAXACTS_OP size_t operator[](int lane) const {
    const int i = first + lane * spacing;
    if constexpr (kLanes != 8) return group[i];
    const uint32_t two = LoadUnaligned<uint32_t>(group + i / 2 * 2);
    return i % 2 ? two >> 16 : two & 0xffff;
  }
};

// Functors for one vector of inputs, which the launcher points them at. They read those from memory
// again, one by one, which is quicker than taking their argument apart.
struct LookUp {
  const float* entries;
  Indices inputs;

  JAXACTS_OP Vector Value(Vector) const {
    return isa::Gather([&](int lane) JAXACTS_INLINED { return entries[inputs[lane]]; });
  }
  JAXACTS_OP Vector Slope(Vector x) const { return Value(x); }
};

template <class F>
struct LookUpWithSide : LookUp, F {
  using LookUp::Value;
};

struct LookUpPair {
  const float* entries;
  Indices inputs;

  JAXACTS_OP Vector Value(Vector) const { return Pair().first; }
  JAXACTS_OP Vector Slope(Vector) const { return Pair().second; }
  JAXACTS_OP Vector SlopeFromOutput(Vector, Truths side) const {
    return Select(side, Pair().second, Pair().first);
  }

  JAXACTS_OP FloatPairs Pair() const {
    return isa::GatherPairs([&](int lane) JAXACTS_INLINED { return entries + 2 * inputs[lane]; });
  }
};

// Only a gate whose value is negligible can be replaced, so the others need no slope.
template <Dtype kDtype>
struct GatedLookUpWithMask {
  static constexpr MapSignature kSignature = GatedForwardWithMask<LookUpPair, kDtype>::kSignature;
  LookUpPair f;

  JAXACTS_OP void operator()(Element<Vector>& e) const {
    const Vector value =
        isa::Gather([&](int lane) JAXACTS_INLINED { return f.entries[2 * f.inputs[lane]]; });
    e.y = value * e.x[1];
    e.bits[0] = Magnitude(value) < Vector(kNegligible<kDtype>);
    if (Lanes<kDtype>::ToBits(e.bits[0]) != 0) [[unlikely]] {
      asm("" ::: "memory");  // Otherwise the compiler saves the lookups' addresses for this path.
      GatedForwardWithMask<LookUpPair, kDtype>{f}(e);
    }
  }
};

consteval bool IsAmong(std::string_view name, std::initializer_list<std::string_view> names) {
  for (std::string_view each : names) {
    if (each == name) return true;
  }
  return false;
}

// A lookup costs as much as some 20 instructions of AVX-512, or 15 of AVX2. docs/performance.md has
// the measurements. A function that is not named here is computed.
template <class Pass, Dtype kDtype>
consteval bool IsTabulated() {
  using Traits = MapTraits<Pass::kSignature>;
  // With a bias, the function's argument is no longer a 16-bit number.
  if constexpr (!kIs16Bit<kDtype> || Traits::kHasColumns) {
    return false;
  } else {
    constexpr std::string_view name = decltype(Pass::f)::kName;
    const bool is_always_costly =
        IsAmong(name, {"gelu_erf", "gelu_tanh", "silu", "swish", "mish", "softplus", "log_sigmoid",
                       "soft_relu", "squareplus", "tanh_shrink", "log1mexp", "pow", "sin", "cos"});
    const bool is_cheap_from_output =
        IsAmong(name, {"sigmoid", "tanh", "stanh", "elu", "selu", "celu"}) ||
        (kLanes < 16 && IsAmong(name, {"exp", "log"}));
    const bool is_cheap_forward = kLanes == 16 && kDtype == kBfloat16 && !Traits::kBackward &&
                                  IsAmong(name, {"gelu_tanh", "silu"});
    if (is_cheap_forward) return false;
    return is_always_costly || (is_cheap_from_output && !(Traits::kFlat && Traits::kFromOutput));
  }
}

// All but one of these are compiled once for all functions.
template <Dtype kDtype, class Pass>
void DriveTabulated(const Pass& pass, const MapWork& work, void* pool) {
  using Traits = MapTraits<Pass::kSignature>;
  using F = decltype(Pass::f);
  constexpr bool kNeedsBoth = Traits::kArity > 1 && (Traits::kBackward || Traits::kMasked);
  constexpr Tabulate kWhat = kNeedsBoth            ? Tabulate::kValueAndSlope
                             : !Traits::kBackward  ? Tabulate::kValue
                             : Traits::kMasked     ? Tabulate::kSlopeBySide
                             : Traits::kFromOutput ? Tabulate::kSlopeFromOutput
                                                   : Tabulate::kSlope;
  const HeldTable table(F::kName, kWhat, kDtype, work.parameters);
  const float* entries = table.entries;
  const auto drive = [&](const auto& tabulated)
                         JAXACTS_INLINED { DriveMap(SpanKernelOf<kDtype>(tabulated), work, pool); };
  if constexpr (std::same_as<Pass, Forward<F>>) {
    drive(Forward<LookUp>{{entries}});
  } else if constexpr (std::same_as<Pass, ForwardWithMask<F>>) {
    drive(ForwardWithMask<LookUpWithSide<F>>{{{entries}, pass.f}});
  } else if constexpr (std::same_as<Pass, BackwardFromMask<F>>) {
    drive(BackwardFromMask<LookUpPair>{{entries}});
  } else if constexpr (std::same_as<Pass, GatedForward<F>>) {
    drive(GatedForward<LookUp>{{entries}});
  } else if constexpr (std::same_as<Pass, GatedForwardWithMask<F, kDtype>>) {
    drive(GatedLookUpWithMask<kDtype>{{entries}});
  } else if constexpr (std::same_as<Pass, GatedBackward<F>>) {
    drive(GatedBackward<LookUpPair>{{entries}});
  } else if constexpr (std::same_as<Pass, GatedBackwardFromMask<F>>) {
    drive(GatedBackwardFromMask<LookUpPair>{{entries}});
  } else {
    drive(BackwardFromInput<LookUp>{{entries}});  // An output is an index like any other.
  }
}

}  // namespace
}  // namespace jaxacts
