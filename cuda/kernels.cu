// Every kernel of one dtype: JAXACTS_DTYPE.
#include "cuda/kernels.h"
#include "cuda/map.h"
#include "cuda/rows.h"
#include "ops/catalog.h"

namespace jaxacts {

template <Dtype kStored>
struct CudaBackend {
  static constexpr Dtype kDtype = kStored;
  using Stored = std::conditional_t<kIs16Bit<kDtype>,
                                    std::conditional_t<kDtype == kBfloat16, __nv_bfloat16, __half>,
                                    std::conditional_t<kDtype == kFloat32, float, double>>;
  using Real = jaxacts::Real<Stored>;

  template <class Pass>
  static const char* Map(const Pass& pass, const MapWork& work, void* stream) {
    return LaunchMap<Stored>(pass, work, stream);
  }

  template <class Pass>
  static const char* Rows(const Pass& pass, const RowWork& work, void* stream) {
    return LaunchRows<Stored>(pass, work, stream);
  }
};

template <>
void AddCudaKernels<JAXACTS_DTYPE>(KernelTable& table) {
  AddKernels<CudaBackend<JAXACTS_DTYPE>>(table);
}

}  // namespace jaxacts
