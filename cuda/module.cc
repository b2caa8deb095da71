#include "cuda/bindings.h"

namespace jaxacts {

struct Gpu {
  using Binding = ffi::PlatformStream<void*>;
  static void* Pointer(void* stream) { return stream; }
};

}  // namespace jaxacts

NB_MODULE(_cuda, module) {
  jaxacts::BindCudaKernels<jaxacts::Gpu>(module);
  module.attr("architectures") = JAXACTS_ARCHITECTURES;
  module.attr("cuda_version") = JAXACTS_CUDA_VERSION;
}
