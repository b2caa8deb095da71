// The CPU kernels, on one thread.
#include "cpu/levels.h"
#include "cpu/parallel.h"
#include "tests/native/sanitizer/checks.h"

namespace jaxacts {

const KernelTable& Kernels() {
  static const KernelTable kernels = [] {
    KernelTable table;
    AddCpuKernels<Level::kScalar>(table);
    AddCpuKernels<Level::kBaseline>(table);
    return table;
  }();
  return kernels;
}

void RunTasks(void*, int64_t count, int64_t, void (*task)(const void*, int64_t),
              const void* argument) {
  for (int64_t i = 0; i < count; ++i) task(argument, i);
}

}  // namespace jaxacts

int main() { jaxacts::CheckEveryKernel(); }
