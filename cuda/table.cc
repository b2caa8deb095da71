#include "cuda/kernels.h"

namespace jaxacts {

const KernelTable& Kernels() {
  static const KernelTable kernels = [] {
    KernelTable table;
    AddCudaKernels<kBfloat16>(table);
    AddCudaKernels<kFloat16>(table);
    AddCudaKernels<kFloat32>(table);
    AddCudaKernels<kFloat64>(table);
    return table;
  }();
  return kernels;
}

}  // namespace jaxacts
