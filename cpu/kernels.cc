// Every kernel for one instruction set, JAXACTS_LEVEL. CMake compiles this once for each.
#include "cpu/levels.h"
#include "cpu/map.h"
#include "cpu/rows.h"
#include "ops/catalog.h"

namespace jaxacts {
namespace {

template <int kBits>
struct CpuBackend {
  static constexpr int kDigits = kBits;
  using Real = typename Lanes<kDigits>::Real;

  template <class Pass>
  static const char* Map(const Pass& pass, const MapWork& work, void* pool) {
    DriveMap({MapSpan<Pass, kDigits>, &pass, sizeof(typename Lanes<kDigits>::Stored)}, work, pool);
    return nullptr;
  }

  template <class Pass>
  static const char* Rows(const RowWork& work, void* pool) {
    return SweepRows<Pass, kDigits>(work, pool);
  }
};

template <int... kDigits>
void AddDtypes(KernelTable& table) {
  (AddKernels<CpuBackend<kDigits>>(table), ...);
}

}  // namespace

template <>
void AddCpuKernels<Level::JAXACTS_LEVEL>(KernelTable& table) {
#ifdef JAXACTS_FLOAT64
  AddDtypes<53>(table);
#else
  AddDtypes<8, 11, 24>(table);
#endif
}

}  // namespace jaxacts
