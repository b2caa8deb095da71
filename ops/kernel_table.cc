#include "ops/kernel_table.h"

namespace jaxacts {

void KernelTable::Add(const MapKernel& kernel) { maps.emplace(kernel.function, kernel); }
void KernelTable::Add(const RowKernel& kernel) { rows.emplace(kernel.function, kernel); }

}  // namespace jaxacts
