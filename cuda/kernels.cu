// Every kernel of one dtype: the one with JAXACTS_DIGITS significand bits.
#include "cuda/kernels.h"
#include "cuda/map.h"
#include "cuda/rows.h"
#include "ops/catalog.h"

namespace jaxacts {

template <int kBits>
struct CudaBackend {
  static constexpr int kDigits = kBits;
  using Stored =
      std::conditional_t<kDigits <= 11, std::conditional_t<kDigits == 8, __nv_bfloat16, __half>,
                         std::conditional_t<kDigits == 24, float, double>>;
  using Real = jaxacts::Real<Stored>;

  template <class Pass>
  static const char* Map(const Pass& pass, const MapWork& work, void* stream) {
    return LaunchMap<Stored>(pass, work, stream);
  }

  template <class Pass>
  static const char* Rows(const RowWork& work, void* stream) {
    return LaunchRows<Pass, Stored>(work, stream);
  }
};

template <>
void AddCudaKernels<JAXACTS_DIGITS>(KernelTable& table) {
  AddKernels<CudaBackend<JAXACTS_DIGITS>>(table);
}

}  // namespace jaxacts
