#pragma once

#include "ops/kernel_table.h"

namespace jaxacts {

// kernels.cu is compiled once for each of these, so that the dtypes build in parallel.
template <Dtype kDtype>
void AddCudaKernels(KernelTable& table);

}  // namespace jaxacts
