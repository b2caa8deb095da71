// Which thread of an elementwise kernel takes which elements. Planned on the host, for every pass
// alike.
#pragma once

#include "cuda/planning.h"
#include "ops/divisor.h"
#include "ops/map_work.h"

namespace jaxacts {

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

}  // namespace jaxacts
