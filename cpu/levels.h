#pragma once

#include <string>
#include <vector>

#include "ops/kernel_table.h"

namespace jaxacts {

// kScalar holds the float64 kernels, which every other level shares.
enum class Level { kScalar, kBaseline, kAvx2, kAvx512 };

template <Level kLevel>
void AddCpuKernels(KernelTable& table);

// The instruction sets that this processor has, best last. The best is in use at first.
std::vector<std::string> AvailableLevels();
std::string CurrentLevel();
void UseLevel(const std::string& name);

}  // namespace jaxacts
