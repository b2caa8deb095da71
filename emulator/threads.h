// Runs a grid of CUDA threads on the calling thread, one block at a time.
//
// The threads of a cooperative kernel are fibers that take turns from one barrier or shuffle to the
// next, so all of a block's live threads must reach the same ones. The turns run forwards in even
// blocks and backwards in odd ones, which exposes a missing barrier but does not find every race.
#pragma once

#include <atomic>
#include <cstddef>

struct EmulatedIndex {
  unsigned x;
};
inline thread_local EmulatedIndex threadIdx, blockIdx, gridDim;

namespace jaxacts::emulator {

inline constexpr size_t kMailboxBytes = 16;

inline std::atomic<long> launches;

// If not zero, only this many blocks at each end of a grid run. It lets a test reach large offsets.
inline std::atomic<unsigned> blocks_at_each_end;

// Returns null, or what a GPU would have refused.
const char* RunGrid(unsigned blocks, unsigned threads, bool cooperative, void (*body)(const void*),
                    const void* argument);

void Yield();

// Replaces `value` with the one that thread `partner` passes.
void Exchange(void* value, size_t size, unsigned partner);

}  // namespace jaxacts::emulator
