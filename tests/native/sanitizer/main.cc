// The CPU kernels, on one thread.
#include "cpu/backend.h"
#include "cpu/parallel.h"
#include "ops/activations/piecewise_linear.h"
#include "ops/activations/self_gated.h"
#include "ops/logit_statistics.h"
#include "ops/softmax.h"
#include "tests/native/sanitizer/checks.h"

namespace jaxacts {

// No functor touches memory, so three that have every pass between them stand for the rest.
template <Dtype kDtype>
void AddDtype(KernelTable& table) {
  AddKernels<CpuBackend<kDtype>>(table, Activations<Silu, LeakyRelu, ClampedSwiglu>());
  AddKernels<CpuBackend<kDtype>>(table, SoftmaxFamily());
  AddKernels<CpuBackend<kDtype>>(table, LogitStatisticsFamily());
}

const KernelTable& Kernels() {
  static const KernelTable kernels = [] {
    KernelTable table;
    AddDtype<kBfloat16>(table);
    AddDtype<kFloat16>(table);
    AddDtype<kFloat32>(table);
    AddDtype<kFloat64>(table);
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
