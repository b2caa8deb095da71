// Which threads take which softmax rows. Planned on the host, for every pass alike.
#pragma once

#include "cuda/planning.h"
#include "ops/row_work.h"

namespace jaxacts {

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
