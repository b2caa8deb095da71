#pragma once

#include <bit>

#include "cuda/launch.h"
#include "cuda/planning.h"
#include "ffi/handlers.h"

namespace jaxacts {

// CUDA loads a kernel when it is first launched, and may wait for the GPU to do so. If a collective
// is running there and waits for this thread's later work, neither ever ends. So a call's kernels
// are loaded before its program starts.
inline const char* LoadKernels(const Job& job) {
  LaunchContext context{.only_loads = true};
  return job(&context);
}

inline const char* LaunchKernels(const Job& job, void* stream) {
  LaunchContext context{.stream = stream};
  return job(&context);
}

// What the CUDA module and the emulator both offer to Python.
template <class Platform>
void BindCudaKernels(nb::module_& module) {
  BindHandlers<Platform>(module);
  module.def("set_launch_parameters", [](int map_threads, int tile_rows, int row_threads,
                                         int enough_blocks) {
    const auto is_block = [](int threads, int most) {
      return threads >= kWarp && threads <= most && std::has_single_bit(unsigned(threads));
    };
    if (!is_block(map_threads, kMaxMapThreads) || !is_block(row_threads, kMaxRowThreads) ||
        tile_rows < 1) {
      throw nb::value_error(
          "a block's warps must be a power of two within the launch bounds, and tile_rows "
          "positive");
    }
    launch_parameters = {map_threads, tile_rows, row_threads, enough_blocks};
  });
  module.def("get_launch_parameters", [] {
    const auto [map_threads, tile_rows, row_threads, enough_blocks] = launch_parameters;
    return nb::make_tuple(map_threads, tile_rows, row_threads, enough_blocks);
  });
}

}  // namespace jaxacts
