// Which thread takes which elements. Planned on the host, for every pass alike.
#pragma once

#include "ops/signature.h"

namespace jaxacts {

inline constexpr int kWarp = 32;
inline constexpr int kMaxMapThreads = 512;
inline constexpr int kMaxRowThreads = 1024;

// What `benchmarks/speed.py --sweep` varies. Change it only while no program runs.
struct LaunchParameters {
  int map_threads = 256;  // In a block of an elementwise kernel.
  int tile_rows = 8;      // That a thread walks down, where no sums fix their number.
  int row_threads = 256;  // In a block of short softmax rows, or of one piece of a long row.
};

inline LaunchParameters launch_parameters;

// The columns of a row divide into `packs` whole vectors and then `singles`: what is left over, or
// everything if the rows are misaligned. A single is one element or, with a mask, one of its bytes.
// The first `pack_blocks` blocks take the packs, and the others the singles.
struct MapGrid {
  Divisor packs, singles;
  int64_t first_single, single_threads;
  int64_t pack_blocks, blocks;
  int threads;
  // The rows of a group divide into `tiles` of `tile_rows`. A thread walks down one tile.
  Divisor tiles;
  int64_t tile_rows;
  Divisor run_bytes;
  int64_t mask_pitch;
};

struct MapKind {
  int pack;    // Elements in a pack.
  int unroll;  // Packs per thread.
  bool masked, sums;
};

MapGrid PlanMap(const MapWork& work, MapKind kind);

// The `size` threads that share a softmax row. A squad is `lanes` teams on rows that are neighbours
// in memory; the lane varies fastest, which makes strided rows coalesce. A squad is either a power
// of two within a warp, or whole warps. A block holds one or more squads.
struct Team {
  int size, lanes, squad, block, rows_per_block;
  int lane_bits, squad_reciprocal;  // log2(lanes), and 2^20 / squad rounded up.
};

// Each thread holds up to `steps` packs of one of the `pieces` of a row.
struct RowGrid {
  Team team, mergers;
  int steps;
  Divisor pieces, inner;
};

// The numbers that summarise one piece in the scratch buffer.
inline constexpr int kSummarySize = 4;

bool RowsTakePacks(const RowWork& work, int pack);

// `steps` is the most that a thread can hold. `reads_twice` says that cutting a row costs a pass.
RowGrid PlanRows(const RowWork& work, int pack, int steps, bool reads_twice);

}  // namespace jaxacts
