#include <nanobind/stl/string.h>

#include <cstring>

#include "cuda/bindings.h"
#include "emulator/approximate.h"
#include "emulator/runtime.h"

namespace jaxacts::emulator {
namespace {

// Whether every buffer begins one element past an aligned address. XLA's own never do on the CPU.
std::atomic<bool> misaligns;

class EmulatedGpu {
 public:
  using Binding = ffi::DeviceOrdinal;
  using Context = int32_t;
  explicit EmulatedGpu(Context) {}

  void* Locate(ffi::AnyBuffer buffer, bool is_result) {
    void* data = buffer.untyped_data();
    if (!is_result) operands_.push_back(data);
    // An element that no thread writes then shows as a NaN.
    const bool is_new = is_result && std::count(operands_.begin(), operands_.end(), data) == 0;
    if (is_new && blocks_at_each_end == 0 && !IsRecording())
      std::memset(data, -1, buffer.size_bytes());
    const int offset = misaligns ? ffi::ByteWidth(buffer.element_type()) : 0;
    return reinterpret_cast<void*>(buffers_.Add(data, buffer.size_bytes(), offset, is_result));
  }

  // XLA's CPU runtime has no initialize stage.
  const char* Run(const Job& job) {
    const char* error = LoadKernels(job);
    return error ? error : LaunchKernels(job, &buffers_);
  }

 private:
  Buffers buffers_;
  std::vector<void*> operands_;
};

}  // namespace
}  // namespace jaxacts::emulator

NB_MODULE(_emulator, module) {
  namespace nb = nanobind;
  using namespace jaxacts::emulator;
  jaxacts::BindCudaKernels<EmulatedGpu>(module);
  module.attr("MIXED_ERRORS") = kMixedErrors;
  module.attr("ERROR_SOURCES") = int(kErrorSources);
  module.def("set_error_signs", [](int signs) { error_signs = signs; });
  module.def("set_misaligned", [](bool on) { misaligns = on; });
  module.def("set_blocks_at_each_end", [](unsigned blocks) { blocks_at_each_end = blocks; });
  module.def("launches", [] { return launches.load(); });
  module.def("ptx_of", PtxOf);
  module.def("replace_ptx", ReplacePtx);
  module.def("start_recording", StartRecording);
  module.def("stop_recording", [] {
    nb::list recorded;
    for (const auto& [kernel, x, y, threads, parameters] : StopRecording()) {
      const nb::bytes bytes(parameters.data(), parameters.size());
      recorded.append(nb::make_tuple(kernel, x, y, threads, bytes));
    }
    return recorded;
  });
}
