#include "cuda/launch.h"

#include <cuda_runtime_api.h>

#include <algorithm>
#include <set>

#include "ops/kernel_table.h"

namespace jaxacts {
namespace {

const char* ErrorOf(cudaError_t status) {
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

// Asking for a kernel's attributes loads it onto the current device. XLA asks in every step.
const char* Load(const void* kernel) {
  thread_local std::set<std::pair<int, const void*>> loaded;
  int device;
  if (const char* error = ErrorOf(cudaGetDevice(&device))) return error;
  if (loaded.contains({device, kernel})) return nullptr;
  cudaFuncAttributes attributes;
  if (const char* error = ErrorOf(cudaFuncGetAttributes(&attributes, kernel))) return error;
  loaded.insert({device, kernel});
  return nullptr;
}

const char* Launch(const void* kernel, int64_t blocks, int splits, int threads, void* stream,
                   std::initializer_list<const void*> arguments) {
  if (blocks > INT32_MAX) return "the array needs more than 2^31 - 1 thread blocks";
  return ErrorOf(cudaLaunchKernel(kernel, dim3(blocks, splits), dim3(threads),
                                  const_cast<void**>(arguments.begin()), 0,
                                  static_cast<cudaStream_t>(stream)));
}

}  // namespace

const char* LaunchMap(const void* kernel, MapKind kind, const void* pass, const MapWork& work,
                      void* context) {
  const auto [stream, only_loads] = *static_cast<LaunchContext*>(context);
  if (only_loads) return Load(kernel);
  const MapGrid grid = PlanMap(work, kind);
  return Launch(kernel, grid.blocks, 1, grid.threads, stream, {pass, &work, &grid});
}

const char* LaunchRows(std::initializer_list<RowVariant> variants, const void* pass,
                       const RowWork& work, void* context) {
  const LaunchContext& on = *static_cast<LaunchContext*>(context);
  if (on.only_loads) {
    // All of them, since the choice depends on addresses that may change from run to run.
    for (const RowVariant& variant : variants) {
      if (const char* error = Load(variant.kernel)) return error;
    }
    return nullptr;
  }
  const auto fits = [&](const RowVariant& variant) { return RowsFit(work, variant.kind); };
  const RowVariant& chosen = *std::find_if(variants.begin(), variants.end(), fits);
  RowGrid grid;
  if (const char* error = PlanRows(work, chosen.kind, grid)) return error;
  const auto launch = [&](RowStage stage, int splits) {
    return Launch(chosen.kernel, CeilDiv(grid.rows, grid.rows_per_block), splits, grid.threads,
                  on.stream, {pass, &work, &grid, &stage});
  };
  if (!chosen.kind.reduces || grid.splits == 1) return launch(RowStage::kWhole, grid.splits);
  if (const char* error = launch(RowStage::kSummarize, grid.splits)) return error;
  return launch(RowStage::kFromSummaries, chosen.kind.maps ? grid.splits : 1);
}

const KernelTable& Kernels() {
  static const KernelTable kernels = [] {
    KernelTable table;
    ForEachFamily([&]<Family kFamily> { AddCudaKernels<kFamily>(table); });
    return table;
  }();
  return kernels;
}

}  // namespace jaxacts
