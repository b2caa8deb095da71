#pragma once

#include "ops/kernel_table.h"

namespace jaxacts {

void Require(bool holds, const char* function, const char* problem);

// Runs every kernel of Kernels() at odd sizes, on buffers with nothing to spare at either end.
void CheckEveryKernel();

}  // namespace jaxacts
