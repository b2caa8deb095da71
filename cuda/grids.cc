#include "cuda/grids.h"

#include <algorithm>
#include <bit>
#include <initializer_list>

namespace jaxacts {
namespace {

int64_t DivideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

bool AreAligned(std::initializer_list<const void*> pointers) {
  return std::all_of(pointers.begin(), pointers.end(), [](const void* pointer) {
    return reinterpret_cast<uintptr_t>(pointer) % 16 == 0;
  });
}

bool MapTakesPacks(const MapWork& work, int pack) {
  const bool one_row = work.groups * work.rows * work.halves * work.slots == 1;
  return work.mask_run % 8 == 0 && (one_row || work.width % pack == 0) &&
         AreAligned({work.x[0], work.x[1], work.dy, work.y, work.dx[0], work.dx[1], work.columns,
                     work.sums});
}

Team MakeTeam(int64_t size, int lanes) {
  int squad = lanes;
  while (squad < size * lanes && squad < kMaxRowThreads) squad += std::min(squad, kWarp);
  const int squads = std::max(1, launch_parameters.row_threads / squad);
  return {squad / lanes,
          lanes,
          squad,
          squads * squad,
          squads * lanes,
          std::countr_zero(unsigned(lanes)),
          int(DivideUp(1 << 20, squad))};
}

}  // namespace

MapGrid PlanMap(const MapWork& work, MapKind kind) {
  const int64_t packs = MapTakesPacks(work, kind.pack) ? work.width / kind.pack : 0;
  const int64_t tiles = kind.sums ? work.slots : DivideUp(work.rows, launch_parameters.tile_rows);
  MapGrid grid;
  grid.threads = launch_parameters.map_threads;
  grid.run_bytes = MakeDivisor(DivideUp(work.mask_run, 8));
  grid.mask_pitch = work.width / work.mask_run * grid.run_bytes.value;
  grid.first_single = kind.masked ? packs : packs * kind.pack;
  const int64_t singles = (kind.masked ? grid.mask_pitch : work.width) - grid.first_single;
  grid.packs = MakeDivisor(packs);
  grid.singles = MakeDivisor(singles);
  grid.tiles = MakeDivisor(tiles);
  grid.tile_rows = DivideUp(work.rows, tiles);
  grid.single_threads = work.groups * tiles * singles;
  grid.pack_blocks = DivideUp(work.groups * tiles * packs, grid.threads * kind.unroll);
  grid.blocks = grid.pack_blocks + DivideUp(grid.single_threads, grid.threads);
  return grid;
}

bool RowsTakePacks(const RowWork& work, int pack) {
  // A short ragged row would be all ends.
  const bool worthwhile = work.length % pack == 0 || work.length > 8 * pack;
  return work.inner == 1 && worthwhile && AreAligned({work.x, work.dy, work.out});
}

RowGrid PlanRows(const RowWork& work, int pack, int steps, bool reads_twice) {
  constexpr int kEnoughBlocks = 128, kSummariesPerMerger = 4;
  const int64_t packs = work.length / pack;
  int lanes = int(std::bit_ceil(uint64_t(std::min<int64_t>(work.inner, kWarp))));
  // Half a warp still covers whole 32-byte sectors, and holds rows twice as long.
  if (lanes == kWarp && packs * lanes > steps * kMaxRowThreads) lanes /= 2;
  // Eight packs side by side fill a 128-byte line, and eight threads can take a ragged row's ends.
  const int64_t fewest = pack > 1 ? std::min<int64_t>(packs, 8) : 1;

  const auto cut = [&](int threads) {
    const int64_t each = DivideUp(packs, DivideUp(packs * lanes, threads * steps));
    const Team team = MakeTeam(std::max(fewest, DivideUp(each, steps)), lanes);
    const int used = int(DivideUp(each, team.size));
    const int64_t pieces = DivideUp(packs, team.size * used);
    const Team mergers = MakeTeam(DivideUp(pieces, kSummariesPerMerger), 1);
    return RowGrid{team, mergers, used, MakeDivisor(pieces), MakeDivisor(work.inner)};
  };
  const RowGrid large = cut(kMaxRowThreads), small = cut(launch_parameters.row_threads);
  const bool fills_gpu = DivideUp(work.outer * work.inner, lanes) >= kEnoughBlocks;
  if (reads_twice && large.pieces.value == 1 && fills_gpu) return large;
  return small.pieces.value * kSummarySize <= work.scratch_size ? small : large;
}

}  // namespace jaxacts
