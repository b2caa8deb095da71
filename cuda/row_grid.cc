#include "cuda/row_grid.h"

#include <algorithm>
#include <bit>

namespace jaxacts {
namespace {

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
          int(CeilDiv(1 << 20, squad))};
}

}  // namespace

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
    const int64_t each = CeilDiv(packs, CeilDiv(packs * lanes, threads * steps));
    const Team team = MakeTeam(std::max(fewest, CeilDiv(each, steps)), lanes);
    const int used = int(CeilDiv(each, team.size));
    const int64_t pieces = CeilDiv(packs, team.size * used);
    const Team mergers = MakeTeam(CeilDiv(pieces, kSummariesPerMerger), 1);
    return RowGrid{team, mergers, used, MakeDivisor(pieces), MakeDivisor(work.inner)};
  };
  const RowGrid large = cut(kMaxRowThreads), small = cut(launch_parameters.row_threads);
  const bool fills_gpu = CeilDiv(work.outer * work.inner, lanes) >= kEnoughBlocks;
  if (reads_twice && large.pieces.value == 1 && fills_gpu) return large;
  return small.pieces.value * kSummarySize <= work.scratch_size ? small : large;
}

}  // namespace jaxacts
