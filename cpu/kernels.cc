// The kernels of one family, JAXACTS_FAMILY, for one instruction set, JAXACTS_LEVEL. The family's
// header comes before this file.
#include "cpu/backend.h"
#include "cpu/levels.h"

namespace jaxacts {

template <>
void AddCpuKernels<Level::JAXACTS_LEVEL, Family::JAXACTS_FAMILY>(KernelTable& table) {
  AddKernels<CpuBackend<kBfloat16>>(table, JAXACTS_FAMILY());
  AddKernels<CpuBackend<kFloat16>>(table, JAXACTS_FAMILY());
  AddKernels<CpuBackend<kFloat32>>(table, JAXACTS_FAMILY());
#ifdef JAXACTS_FLOAT64
  AddKernels<CpuBackend<kFloat64>>(table, JAXACTS_FAMILY());
#endif
}

}  // namespace jaxacts
