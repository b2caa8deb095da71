#pragma once

#include "ops/family.h"
#include "ops/kernel.h"

namespace jaxacts {

// Each is an instruction set. The baseline also holds the float64 kernels, which the others share.
enum class Level { kBaseline, kAvx2, kAvx512 };

template <Level kLevel, Family kFamily>
void AddCpuKernels(KernelTable& table);

}  // namespace jaxacts
