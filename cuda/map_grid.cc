#include "cuda/map_grid.h"

namespace jaxacts {
namespace {

bool MapTakesPacks(const MapWork& work, int pack) {
  const bool one_row = work.groups * work.rows * work.halves * work.slots == 1;
  return work.mask_run % 8 == 0 && (one_row || work.width % pack == 0) &&
         AreAligned({work.x[0], work.x[1], work.dy, work.y, work.dx[0], work.dx[1], work.columns,
                     work.sums});
}

}  // namespace

MapGrid PlanMap(const MapWork& work, MapKind kind) {
  const int64_t packs = MapTakesPacks(work, kind.pack) ? work.width / kind.pack : 0;
  const int64_t tiles = kind.sums ? work.slots : CeilDiv(work.rows, launch_parameters.tile_rows);
  MapGrid grid;
  grid.threads = launch_parameters.map_threads;
  grid.run_bytes = MakeDivisor(CeilDiv(work.mask_run, 8));
  grid.mask_pitch = work.width / work.mask_run * grid.run_bytes.value;
  grid.first_single = kind.masked ? packs : packs * kind.pack;
  const int64_t singles = (kind.masked ? grid.mask_pitch : work.width) - grid.first_single;
  grid.packs = MakeDivisor(packs);
  grid.singles = MakeDivisor(singles);
  grid.tiles = MakeDivisor(tiles);
  grid.tile_rows = CeilDiv(work.rows, tiles);
  grid.single_threads = work.groups * tiles * singles;
  grid.pack_blocks = CeilDiv(work.groups * tiles * packs, grid.threads * kind.unroll);
  grid.blocks = grid.pack_blocks + CeilDiv(grid.single_threads, grid.threads);
  return grid;
}

}  // namespace jaxacts
