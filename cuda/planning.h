// What the host goes by when it plans a grid.
#pragma once

#include <cstdint>
#include <initializer_list>

namespace jaxacts {

inline constexpr int kWarp = 32;
inline constexpr int kMaxMapThreads = 256;
inline constexpr int kMaxRowThreads = 512;  // Which leaves 128 registers for each.

// What `benchmarks/speed.py --suites sweep` varies. Change it only while no program runs.
struct LaunchParameters {
  int map_threads = 256;    // In a block of an elementwise kernel.
  int tile_rows = 8;        // That a thread walks down, where no sums fix their number.
  int row_threads = 128;    // In a block of short rows.
  int enough_blocks = 128;  // With fewer, long rows are cut into splits to fill the GPU.
};

inline LaunchParameters launch_parameters;

inline bool AreAligned(std::initializer_list<const void*> pointers) {
  uintptr_t bits = 0;
  for (const void* pointer : pointers) bits |= reinterpret_cast<uintptr_t>(pointer);
  return bits % 16 == 0;
}

}  // namespace jaxacts
