// Chooses the launcher of each pass and dtype, for the instruction set that it is compiled for.
#pragma once

#include "cpu/elementwise/loop.h"
#include "cpu/elementwise/tabulated.h"
#include "cpu/rows/sweeps.h"
#include "cpu/rows/tiles.h"
#include "cpu/widened.h"
#include "ops/catalog.h"

namespace jaxacts {
namespace {

template <Dtype kStored>
struct CpuBackend {
  // What is rare on a CPU runs in the float32 loops, which halves the time to build the rest.
  static constexpr bool kWidens = kStored == kFloat16 || (kStored == kBfloat16 && kIsFallback);
  static constexpr Dtype kDtype = kStored, kAccuracy = kWidens ? kFloat32 : kStored;
  using Real = typename Lanes<kDtype>::Real;

  template <class Pass>
  static const char* Map(const Pass& pass, const MapWork& work, void* pool) {
    if constexpr (IsTabulated<Pass, kDtype>() && !kIsFallback) {
      DriveTabulated<kDtype>(pass, work, pool);
    } else if constexpr (kWidens) {
      DriveWidened(SpanKernelOf<kFloat32>(pass), kConversions<kDtype>, work, pool);
    } else {
      DriveMap(SpanKernelOf<kDtype>(pass), work, pool);
    }
    return nullptr;
  }

  template <class Pass>
  static const char* Rows(const Pass& pass, const RowWork& work, void* pool) {
    constexpr Dtype kWide = kDtype == kFloat64 ? kFloat64 : kFloat32;
    using Copies = TileCopies<kDtype>;
    StrandKernel kernel{nullptr,
                        nullptr,
                        RowSweeps<Pass, kWide>::Run,
                        Copies::Gather,
                        Copies::Scatter,
                        GatherFlags<Copies::N>,
                        &pass,
                        sizeof(typename Copies::S),
                        Copies::N,
                        VectorGroup<kWide, kGroupVectors, false>::kElements,
                        kHasWeightsToKeep<Pass>};
    if constexpr (kDtype == kWide || !(kWidens || Pass::kIsRetired)) {
      kernel.sweep_stored = RowSweeps<Pass, kDtype>::Run;
      if constexpr (kHasEveryKindOfStrand<Pass, kDtype>) {
        kernel.sweep_strided = RowSweeps<Pass, kDtype, Strands::kStrided>::Run;
      }
    }
    DriveRows(kernel, work, pool);
    return nullptr;
  }
};

}  // namespace
}  // namespace jaxacts
