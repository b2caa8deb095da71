#include "cuda/kernels.h"

namespace jaxacts {

const KernelTable& Kernels() {
  static const KernelTable kernels = [] {
    KernelTable table;
    AddCudaKernels<8>(table);
    AddCudaKernels<11>(table);
    AddCudaKernels<24>(table);
    AddCudaKernels<53>(table);
    return table;
  }();
  return kernels;
}

}  // namespace jaxacts
