#include "ops/kernel_table.h"

namespace jaxacts {

void AddKernel(KernelTable& table, const MapKernel& kernel) {
  table.maps.emplace(kernel.function, kernel);
}
void AddKernel(KernelTable& table, const RowKernel& kernel) {
  table.rows.emplace(kernel.function, kernel);
}

}  // namespace jaxacts
