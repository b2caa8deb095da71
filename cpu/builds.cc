#include "cpu/builds.h"

#include <atomic>
#include <stdexcept>

#include "cpu/levels.h"
#include "ops/kernel_table.h"

namespace jaxacts {
namespace {

constexpr const char* kLevelNames[] = {"baseline", "avx2", "avx512"};

Level ProcessorLevel() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
    return Level::kAvx512;
  }
  // Every processor with AVX2 and FMA also has F16C.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return Level::kAvx2;
#endif
  return Level::kBaseline;
}

struct Build {
  std::string name;
  KernelTable table;
};

template <Level kLevel>
void AddBuild(std::vector<Build>& builds) {
  if (kLevel > ProcessorLevel()) return;
  Build build{kLevelNames[int(kLevel)], {}};
  ForEachFamily([&]<Family kFamily> { AddCpuKernels<kLevel, kFamily>(build.table); });
  const auto share_float64 = [&](const auto& kernels) {
    for (const auto& [function, kernel] : kernels) {
      if (kernel.dtype == kFloat64) AddKernel(build.table, kernel);
    }
  };
  if (!builds.empty()) share_float64(builds[0].table.maps), share_float64(builds[0].table.rows);
  builds.push_back(std::move(build));
}

template <Level... kLevels>
std::vector<Build> MakeBuilds() {
  std::vector<Build> builds;
  (AddBuild<kLevels>(builds), ...);
  return builds;
}

const std::vector<Build>& Builds() {
  static const std::vector<Build> builds = MakeBuilds<JAXACTS_LEVELS>();
  return builds;
}

std::atomic<const Build*>& Current() {
  static std::atomic<const Build*> current = &Builds().back();
  return current;
}

}  // namespace

const KernelTable& Kernels() { return Current().load()->table; }

std::string BestLevel() { return kLevelNames[int(ProcessorLevel())]; }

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
  throw std::invalid_argument(
      "there is no level '" + name +
      "' that this processor has and that was built. JAXACTS_ALL_MACHINES=1 builds all");
}

}  // namespace jaxacts
