// Runs a grid of CUDA threads on the calling thread, one block at a time.
//
// The threads of a cooperative kernel are fibers. A shuffle holds up only its warp, and only a
// barrier holds up the block: between two barriers each warp runs as far as it can before the next
// one starts. Blocks, warps and lanes take their turns in a seeded random order, and a block finds
// its shared memory full of NaN. So a missing barrier gives a wrong result.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

struct dim3 {
  unsigned x, y, z;
};
inline thread_local dim3 threadIdx, blockIdx;

namespace jaxacts::emulator {

inline constexpr size_t kMailboxBytes = 64;

inline std::atomic<long> launches;
inline std::atomic<uint64_t> schedule_seed;

// If not zero, only this many blocks at each end of a grid run. It lets a test reach large offsets.
inline std::atomic<unsigned> blocks_at_each_end;

// Returns null, or what a GPU would have refused.
const char* RunGrid(dim3 blocks, unsigned threads, bool cooperative, void (*body)(const void*),
                    const void* argument);

void WaitAtBarrier();

// Replaces `value` with the one that thread `partner` of the same warp passes.
void Exchange(void* value, size_t size, unsigned partner);

// Exactly `size` bytes, so that AddressSanitizer sees an overrun.
void* SharedBytes(size_t size);

}  // namespace jaxacts::emulator
