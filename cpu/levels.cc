#include "cpu/levels.h"

#include <atomic>
#include <stdexcept>

namespace jaxacts {
namespace {

struct Build {
  std::string name;
  KernelTable table;
};

template <Level kLevel>
Build MakeBuild(const char* name) {
  Build build{name, {}};
  AddCpuKernels<Level::kScalar>(build.table);
  AddCpuKernels<kLevel>(build.table);
  return build;
}

const std::vector<Build>& Builds() {
  static const std::vector<Build> builds = [] {
    std::vector<Build> found{MakeBuild<Level::kBaseline>("baseline")};
#ifdef __x86_64__
    // Every processor with AVX2 and FMA also has F16C.
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
      found.push_back(MakeBuild<Level::kAvx2>("avx2"));
    }
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
      found.push_back(MakeBuild<Level::kAvx512>("avx512"));
    }
#endif
    return found;
  }();
  return builds;
}

std::atomic<const Build*>& Current() {
  static std::atomic<const Build*> current = &Builds().back();
  return current;
}

}  // namespace

const KernelTable& Kernels() { return Current().load()->table; }

std::string CurrentLevel() { return Current().load()->name; }

std::vector<std::string> AvailableLevels() {
  std::vector<std::string> names;
  for (const Build& build : Builds()) names.push_back(build.name);
  return names;
}

void UseLevel(const std::string& name) {
  for (const Build& build : Builds()) {
    if (build.name == name) return Current().store(&build);
  }
  throw std::invalid_argument("this processor has no level '" + name + "'");
}

}  // namespace jaxacts
