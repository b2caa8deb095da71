#include "emulator/threads.h"

#include <ucontext.h>

#include <algorithm>
#include <cfenv>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <memory>
#include <numeric>
#include <random>
#include <vector>

namespace jaxacts::emulator {
namespace {

constexpr unsigned kLanes = 32;
constexpr char kNanByte = -1;                     // A run of these is a NaN in every float format.
constexpr size_t kStackBytes = (64 << 10) + 320;  // Staggered, so that the stacks share the cache.

// Where a fiber or the scheduler will go on. swapcontext would cost a system call per switch.
struct Place {
  void* registers[5];
};

[[gnu::noinline]] void Resume(Place& place) { __builtin_longjmp(place.registers, 1); }

// GCC must not see that this touches few registers and no memory: another fiber runs meanwhile.
[[gnu::noinline, gnu::noipa]] void Switch(Place& from, Place& to) {
  if (__builtin_setjmp(from.registers) == 0) Resume(to);
}

enum class State { kRunning, kAtShuffle, kAtBarrier, kDone };

struct Fiber {
  Place place;
  std::unique_ptr<char[]> stack{new char[kStackBytes]};
  State state;
  // Used in turn, since a fiber may post again before its partner has read.
  char mailboxes[2][kMailboxBytes];
  unsigned exchanges;
};

struct Block {
  Place scheduler;
  std::deque<Fiber> fibers;
  std::vector<char> shared;
  bool cooperative;
  void (*body)(const void*);
  const void* argument;
  std::minstd_rand random;
};

thread_local Block block;

// A fiber lasts, and serves the same thread of one block after another.
void RunFiber() {
  Fiber& self = block.fibers.back();
  while (true) {
    self.state = State::kDone;
    Switch(self.place, block.scheduler);
    block.body(block.argument);
  }
}

[[gnu::noinline]] void AddFiber() {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = block.fibers.emplace_back().stack.get();
  context.uc_stack.ss_size = kStackBytes;
  context.uc_link = nullptr;
  makecontext(&context, RunFiber, 0);
  if (__builtin_setjmp(block.scheduler.registers) == 0) setcontext(&context);
}

// Visits the numbers below `count` from a random start, in random strides.
template <class Visit>
void InRandomOrder(uint64_t count, Visit visit) {
  uint64_t stride = block.random() % count + 1, at = block.random() % count;
  while (std::gcd(stride, count) != 1) --stride;
  for (uint64_t turn = 0; turn < count; ++turn) {
    visit(at);
    at += stride;
    if (at >= count) at -= count;
  }
}

// Runs a warp to its next barrier or its end, and says which. kAtShuffle means that only some of
// its lanes came to a shuffle.
State RunWarp(unsigned warp) {
  while (true) {
    unsigned at_shuffle = 0, at_barrier = 0;
    InRandomOrder(kLanes, [&](unsigned lane) {
      threadIdx.x = warp * kLanes + lane;
      Fiber& fiber = block.fibers[threadIdx.x];
      if (fiber.state == State::kDone) return;
      Switch(block.scheduler, fiber.place);
      at_shuffle += fiber.state == State::kAtShuffle;
      at_barrier += fiber.state == State::kAtBarrier;
    });
    if (at_shuffle == kLanes) continue;
    return at_shuffle ? State::kAtShuffle : at_barrier ? State::kAtBarrier : State::kDone;
  }
}

const char* RunFibers(unsigned threads) {
  while (block.fibers.size() < threads) AddFiber();
  for (unsigned thread = 0; thread < threads; ++thread) {
    block.fibers[thread].state = State::kRunning;
    block.fibers[thread].exchanges = 0;
  }
  for (bool waiting = true; waiting;) {
    bool is_stuck = waiting = false;
    InRandomOrder(threads / kLanes, [&](unsigned warp) {
      const State state = RunWarp(warp);
      waiting |= state == State::kAtBarrier;
      is_stuck |= state == State::kAtShuffle;
    });
    if (is_stuck) {
      block.fibers.clear();  // They are in the middle of the kernel.
      return "only part of a warp came to a shuffle";
    }
  }
  return nullptr;
}

const char* RunBlock(unsigned threads) {
  std::fill(block.shared.begin(), block.shared.end(), kNanByte);
  if (block.cooperative) return RunFibers(threads);
  InRandomOrder(threads, [](unsigned thread) {
    threadIdx.x = thread;
    block.body(block.argument);
  });
  return nullptr;
}

void Suspend(State state) {
  if (!block.cooperative) {
    std::fputs("jaxacts emulator: a kernel that synchronises needs a cooperative launch\n", stderr);
    std::abort();
  }
  Fiber& self = block.fibers[threadIdx.x];
  self.state = state;
  Switch(self.place, block.scheduler);
}

}  // namespace

const char* RunGrid(dim3 blocks, unsigned threads, bool cooperative, void (*body)(const void*),
                    const void* argument) {
  if (blocks.x == 0 || blocks.y == 0 || blocks.y > 65535 || threads == 0 || threads > 1024) {
    return "invalid configuration argument";
  }
  if (cooperative && threads % kLanes != 0) return "a shuffle needs whole warps";
  ++launches;
  // XLA's threads flush subnormal numbers to zero. A GPU's plain arithmetic does not.
  std::fenv_t environment;
  std::fegetenv(&environment);
  std::fesetenv(FE_DFL_ENV);
  block.cooperative = cooperative;
  block.body = body;
  block.argument = argument;
  block.random.seed(schedule_seed + 1);
  const uint64_t count = uint64_t(blocks.x) * blocks.y, ends = blocks_at_each_end;
  const uint64_t skipped = ends != 0 && count > 2 * ends ? count - 2 * ends : 0;
  const char* error = nullptr;
  InRandomOrder(count - skipped, [&](uint64_t index) {
    if (index >= ends) index += skipped;
    blockIdx = {unsigned(index % blocks.x), unsigned(index / blocks.x), 0};
    if (error == nullptr) error = RunBlock(threads);
  });
  std::fesetenv(&environment);
  return error;
}

void WaitAtBarrier() { Suspend(State::kAtBarrier); }

void Exchange(void* value, size_t size, unsigned partner) {
  Fiber& self = block.fibers[threadIdx.x];
  const unsigned slot = self.exchanges++ % 2;
  std::memcpy(self.mailboxes[slot], value, size);
  Suspend(State::kAtShuffle);
  std::memcpy(value, block.fibers[partner].mailboxes[slot], size);
}

void* SharedBytes(size_t size) {
  if (block.shared.size() != size) block.shared = std::vector<char>(size, kNanByte);
  return block.shared.data();
}

}  // namespace jaxacts::emulator
