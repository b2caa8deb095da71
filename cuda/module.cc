#include "cuda/bindings.h"

namespace jaxacts {

struct Gpu {
  using Binding = ffi::PlatformStream<void*>;
  using Context = void*;
  Context stream;

  static const char* Initialize(const Job& job) { return LoadKernels(job); }
  const char* Run(const Job& job) const { return LaunchKernels(job, stream); }
};

}  // namespace jaxacts

NB_MODULE(_cuda, module) {
  jaxacts::BindCudaKernels<jaxacts::Gpu>(module);
  module.attr("architectures") = JAXACTS_ARCHITECTURES;
  module.attr("cuda_version") = JAXACTS_CUDA_VERSION;
}
