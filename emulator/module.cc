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
  module.def("set_schedule_seed", [](uint64_t seed) { emulator::schedule_seed = seed; });
  module.def("start_recording", [] {
    const std::lock_guard lock(emulator::recording_mutex);
    emulator::recording.emplace();
  });
  module.def("stop_recording", [] {
    namespace nb = nanobind;
    const std::lock_guard lock(emulator::recording_mutex);
    nb::list launches;
    for (const auto& [shape, parameters] : emulator::recording.value()) {
      launches.append(nb::make_tuple(shape.kernel, shape.blocks.x, shape.blocks.y, shape.threads,
                                     nb::bytes(parameters.data(), parameters.size())));
    }
    emulator::recording.reset();
    return launches;
  });
}
