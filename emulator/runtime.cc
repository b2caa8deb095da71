#include "emulator/runtime.h"

#include <cuda_runtime_api.h>
#include <cxxabi.h>
#include <fatbinary_section.h>

#include <cstring>
#include <list>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "emulator/block.h"
#include "emulator/fault.h"

namespace jaxacts::emulator {
namespace {

struct Kernel {
  const char* name;
  const __fatBinC_Wrapper_t* binary;
  Text replacement;
  std::shared_ptr<const Program> program;  // Decoded on first use.
  bool is_loaded = false;
};

struct Registry {
  std::mutex mutex;
  std::unordered_map<const void*, Kernel> kernels;
  std::unordered_map<const __fatBinC_Wrapper_t*, Text> modules;  // Each is found on first use.
  std::list<std::string> replacements;                           // Programs point into these.
  std::optional<std::vector<RecordedLaunch>> recording;

  Kernel& Named(const std::string& name) {
    for (auto& [stub, kernel] : kernels) {
      if (kernel.name == name) return kernel;
    }
    throw std::invalid_argument("there is no kernel " + name);
  }
};

// Never destroyed, since a kernel may still be running while the process exits.
Registry& TheRegistry() {
  static Registry* registry = new Registry;
  return *registry;
}

thread_local std::string last_error;

// An uncompressed fat binary holds each architecture's PTX as a C string. This takes the last.
Text ModuleOf(const Kernel& kernel) {
  Text& module = TheRegistry().modules[kernel.binary];
  if (!module.empty()) return module;
  constexpr size_t kHeaderBytes = 16;
  const unsigned long long* header = kernel.binary->data;
  const Text images(reinterpret_cast<const char*>(header) + kHeaderBytes, header[1]);
  const size_t start = images.rfind("\n.address_size 64\n");
  if (start == Text::npos) throw Fault("the build has no PTX");
  return module = images.data() + start;
}

Text DefinitionOf(const Kernel& kernel, Text module) {
  return kernel.replacement.empty() ? FindFunction(module, kernel.name) : kernel.replacement;
}

std::string Demangled(const char* name) {
  const std::unique_ptr<char, decltype(&free)> text(abi::__cxa_demangle(name, 0, 0, 0), free);
  const Text signature = text ? text.get() : name;
  const size_t start = signature.find(' ') + 1;  // After the result's type.
  return std::string(signature.substr(start, signature.rfind('(') - start));
}

// XLA's threads flush subnormal numbers to zero. A GPU's plain arithmetic does not.
struct DefaultFloatEnvironment {
  std::fenv_t before;
  DefaultFloatEnvironment() { std::fegetenv(&before), std::fesetenv(FE_DFL_ENV); }
  ~DefaultFloatEnvironment() { std::fesetenv(&before); }
};

void RunGrid(const Program& program, Memory memory, dim3 blocks, int threads) {
  const DefaultFloatEnvironment environment;
  const uint64_t count = uint64_t(blocks.x) * blocks.y, ends = blocks_at_each_end;
  for (uint64_t index = 0; index < count; ++index) {
    if (ends != 0 && index == ends && count > 2 * ends) index = count - ends;
    try {
      RunBlock(program, memory, index % blocks.x, index / blocks.x, threads);
    } catch (const Fault& fault) {
      throw Fault("block " + std::to_string(index) + ", " + fault.what());
    }
  }
}

void Launch(Kernel& kernel, dim3 blocks, int threads, void** arguments, const Buffers& buffers) {
  Registry& registry = TheRegistry();
  std::unique_lock lock(registry.mutex);
  if (!kernel.is_loaded) throw Fault("the initialize stage has not loaded it");
  if (!kernel.program) {
    const Text module = ModuleOf(kernel);
    kernel.program = std::make_shared<Program>(DefinitionOf(kernel, module), module);
  }
  const std::shared_ptr<const Program> program = kernel.program;
  if (blocks.x == 0 || blocks.y == 0 || blocks.y > 65535 || threads == 0 ||
      threads > program->most_threads || threads % kLanes != 0) {
    throw Fault("invalid configuration argument");
  }
  std::string parameters(program->window_bytes[kParameters], '\0');
  for (const auto [offset, bytes] : program->parameters) {
    std::memcpy(&parameters[offset], *arguments++, bytes);
  }
  if (registry.recording) {
    registry.recording->push_back({kernel.name, blocks.x, blocks.y, unsigned(threads), parameters});
    return;
  }
  lock.unlock();
  ++launches;
  RunGrid(*program, Memory(*program, buffers, parameters, threads), blocks, threads);
}

}  // namespace

void StartRecording() {
  const std::lock_guard lock(TheRegistry().mutex);
  TheRegistry().recording.emplace();
}

std::vector<RecordedLaunch> StopRecording() {
  const std::lock_guard lock(TheRegistry().mutex);
  return std::exchange(TheRegistry().recording, std::nullopt).value();
}

bool IsRecording() {
  const std::lock_guard lock(TheRegistry().mutex);
  return TheRegistry().recording.has_value();
}

std::string PtxOf(const std::string& name) {
  const std::lock_guard lock(TheRegistry().mutex);
  const Kernel& kernel = TheRegistry().Named(name);
  return std::string(DefinitionOf(kernel, ModuleOf(kernel)));
}

void ReplacePtx(const std::string& name, const std::string& definition) {
  const std::lock_guard lock(TheRegistry().mutex);
  Kernel& kernel = TheRegistry().Named(name);
  kernel.replacement = TheRegistry().replacements.emplace_back(definition);
  kernel.program = nullptr;
}

extern "C" {

cudaError_t cudaLaunchKernel(const void* stub, dim3 blocks, dim3 threads, void** arguments, size_t,
                             cudaStream_t stream) {
  Kernel& kernel = TheRegistry().kernels.at(stub);
  try {
    Launch(kernel, blocks, threads.x, arguments, *reinterpret_cast<const Buffers*>(stream));
    return cudaSuccess;
  } catch (const std::exception& error) {
    last_error = Demangled(kernel.name) + ", " + error.what();
    return cudaErrorLaunchFailure;
  }
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, const void* stub) {
  const std::lock_guard lock(TheRegistry().mutex);
  TheRegistry().kernels.at(stub).is_loaded = true;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
const char* cudaGetErrorString(cudaError_t) { return last_error.c_str(); }

// What nvcc's objects call as they are loaded. The handle of a binary is its address.
void* __cudaRegisterFatBinary(void* binary) { return binary; }
void __cudaRegisterFunction(const __fatBinC_Wrapper_t* binary, const void* stub, const char* name) {
  TheRegistry().kernels[stub] = {name, binary};
}
void __cudaRegisterFatBinaryEnd() {}
void __cudaUnregisterFatBinary() {}

// They also name these, for launches with <<< >>> and for managed memory, which we have none of.
void __cudaGetKernel() { std::abort(); }
void __cudaInitModule() { std::abort(); }
void __cudaLaunchKernel() { std::abort(); }
void __cudaPopCallConfiguration() { std::abort(); }

}  // extern "C"

}  // namespace jaxacts::emulator
