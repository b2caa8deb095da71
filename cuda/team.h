// The threads that share one row of a softmax, and how they combine what they found.
#pragma once

#include <runtime.h>

#include "cuda/row_grid.h"
#include "ops/row_pass.h"

namespace jaxacts {

// A thread's place in its block.
struct Seat {
  int squad, rank, row;

  JAXACTS_OP explicit Seat(const Team& team) {
    // Exact, since both numbers are at most 1024.
    squad = threadIdx.x * team.squad_reciprocal >> 20;
    const int within = threadIdx.x - squad * team.squad;
    rank = within >> team.lane_bits;
    row = (squad << team.lane_bits) + (within & (team.lanes - 1));
  }
};

template <class Value, class Merge>
JAXACTS_OP Value ReduceInWarp(const Team& team, Value value, Merge merge) {
#pragma unroll 1
  for (int distance = team.lanes; distance < kWarp && distance < team.squad; distance *= 2) {
    value = merge(value, ShuffleXor(value, distance));
  }
  return value;
}

// Gives every thread its team's result. The order is fixed, so the bits are too. All threads of
// the block must call it. `shared` has room for a Value per warp and lane.
template <class Value, class Merge>
JAXACTS_OP Value Reduce(const Team& team, Value value, Value identity, Value* shared, Merge merge) {
  value = ReduceInWarp(team, value, merge);
  if (team.squad <= kWarp) return value;
  const int in_warp = threadIdx.x % kWarp, per_squad = team.squad / kWarp * team.lanes;
  if (in_warp < team.lanes) shared[threadIdx.x / kWarp * team.lanes + in_warp] = value;
  __syncthreads();
  const Value* of_squad = shared + Seat(team).squad * per_squad;
  value = identity;
#pragma unroll 1
  for (int i = in_warp; i < per_squad; i += kWarp) value = merge(value, of_squad[i]);
  __syncthreads();  // The next reduction writes to the same memory.
  return ReduceInWarp(team, value, merge);
}

template <class Pass, class T>
JAXACTS_OP Peak<T> TeamPeak(const Team& team, Peak<T> peak, void* shared) {
  return Reduce(team, peak, LowestPeak<T>(), static_cast<Peak<T>*>(shared),
                [](Peak<T> a, Peak<T> b) { return Higher<Pass>(a, b); });
}

template <class T>
JAXACTS_OP Sums<T> TeamSums(const Team& team, Sums<T> sums, void* shared) {
  return Reduce(team, sums, Sums<T>{}, static_cast<Sums<T>*>(shared),
                [](Sums<T> a, Sums<T> b) { return a + b; });
}

}  // namespace jaxacts
