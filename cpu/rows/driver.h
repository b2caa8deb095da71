// Cuts a row problem into strands, for any pass, dtype and instruction set.
//
// A long row along the last axis is a strand where it lies. Short rows and those along an inner
// axis are interleaved, so that each lane of a vector belongs to a row of its own. The latter lie
// like that already, with a stride between the vectors. Whatever cannot be swept where it lies is
// copied, in the arithmetic's type.
#pragma once

#include "ops/row_work.h"

namespace jaxacts {

// What to prefetch: for each group of a strand, a group's bytes from each array, `step` bytes on.
struct Ahead {
  const void *x, *second, *out;
  int64_t step;
};

// Position p of the strand's row r is at p * interleaved + r, or if it is strided at p * inner + r.
// A strand that is shorter than a group has room for one.
struct Strand {
  const void *x, *second;
  void* out;
  const uint8_t* where;  // One flag for each element, or null.
  void* weights;         // Room for them, or null if they are to be computed twice.
  Ahead ahead;
  int64_t first_row;
  int rows, interleaved;
  bool streams;  // See cpu/streaming.h.
};

// A shorter strand, or one with flags or weights, is streamed only if `out` is aligned.
inline constexpr int64_t kFewestSkewedBytes = 16 << 10;

// Where the vectors of a few strands lie in an array.
struct Tile {
  static constexpr int kMostLanes = 256;
  int64_t starts[kMostLanes];  // Of each lane of each strand's first vector.
  int64_t strands, vectors;
  int64_t step;   // From one vector of a strand to the next, in the array.
  int64_t pitch;  // From one strand to the next, in the copy.
  bool streams;   // See cpu/streaming.h.
};

using CopyTile = void (*)(void* to, const void* from, const Tile& tile);
// Several strands at once must be neighbours, and have no flags.
using SweepStrands = void (*)(const void* pass, const RowWork&, const Strand& first, int64_t count);

struct StrandKernel {
  SweepStrands sweep_stored;   // Null for a dtype that is always copied.
  SweepStrands sweep_strided;  // Null for that too, and for the losses.
  SweepStrands sweep_copy;
  CopyTile gather, scatter, gather_flags;
  const void* pass;
  int element_bytes, lanes, group;
  bool keeps_weights;
};

void DriveRows(const StrandKernel& kernel, const RowWork& work, void* pool);

}  // namespace jaxacts
