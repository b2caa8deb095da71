#pragma once

#include <string_view>
#include <unordered_map>

#include "ops/kernel.h"

namespace jaxacts {

// A backend's kernels by the name of their function.
struct KernelTable {
  std::unordered_multimap<std::string_view, MapKernel> maps;
  std::unordered_multimap<std::string_view, RowKernel> rows;
};

// Each module defines this once.
const KernelTable& Kernels();

}  // namespace jaxacts
