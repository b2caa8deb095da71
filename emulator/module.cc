#include <runtime.h>

#include "cuda/bindings.h"

namespace jaxacts {

struct EmulatedGpu {
  using Binding = ffi::DeviceOrdinal;
  static void* Pointer(int32_t) { return nullptr; }
};

}  // namespace jaxacts

NB_MODULE(_emulator, module) {
  namespace emulator = jaxacts::emulator;
  jaxacts::BindCudaKernels<jaxacts::EmulatedGpu>(module);
  module.attr("MIXED_ERRORS") = emulator::kMixedErrors;
  module.attr("ERROR_SOURCES") = int(emulator::kSources);
  module.def("set_error_signs", [](int signs) { emulator::error_signs = signs; });
  module.def("launches", [] { return emulator::launches.load(); });
}
