#include "emulator/threads.h"

#include <ucontext.h>

#include <cfenv>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <memory>

namespace jaxacts::emulator {
namespace {

constexpr size_t kStackBytes = (64 << 10) + 320;  // Staggered, so that the stacks share the cache.

// Where a fiber or the scheduler will go on. swapcontext would cost a system call per switch.
struct Place {
  void* registers[5];
};

[[gnu::noinline]] void Resume(Place& place) { __builtin_longjmp(place.registers, 1); }

[[gnu::noinline]] void Switch(Place& from, Place& to) {
  if (__builtin_setjmp(from.registers) == 0) Resume(to);
}

struct Fiber {
  Place place;
  std::unique_ptr<char[]> stack{new char[kStackBytes]};
  bool done;
  // Used in turn, since a fiber may post again before its partner has read.
  char mailboxes[2][kMailboxBytes];
  unsigned exchanges;
};

struct Block {
  Place scheduler;
  std::deque<Fiber> fibers;
  bool cooperative;
  void (*body)(const void*);
  const void* argument;
};

thread_local Block block;

// A fiber lasts, and serves the same thread of one block after another.
void RunFiber() {
  Fiber& self = block.fibers.back();
  while (true) {
    self.done = true;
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

unsigned InTurn(unsigned turn, unsigned threads) {
  return blockIdx.x % 2 ? threads - 1 - turn : turn;
}

void RunFibers(unsigned threads) {
  while (block.fibers.size() < threads) AddFiber();
  for (unsigned thread = 0; thread < threads; ++thread) {
    block.fibers[thread].done = false;
    block.fibers[thread].exchanges = 0;
  }
  for (bool running = true; running;) {
    running = false;
    for (unsigned turn = 0; turn < threads; ++turn) {
      threadIdx.x = InTurn(turn, threads);
      if (block.fibers[threadIdx.x].done) continue;
      Switch(block.scheduler, block.fibers[threadIdx.x].place);
      running = true;
    }
  }
}

}  // namespace

const char* RunGrid(unsigned blocks, unsigned threads, bool cooperative, void (*body)(const void*),
                    const void* argument) {
  if (blocks == 0 || threads == 0 || threads > 1024) return "invalid configuration argument";
  if (cooperative && threads % 32 != 0) return "a shuffle needs whole warps";
  ++launches;
  // XLA's threads flush subnormal numbers to zero. A GPU's plain arithmetic does not.
  std::fenv_t environment;
  std::fegetenv(&environment);
  std::fesetenv(FE_DFL_ENV);
  block.cooperative = cooperative;
  block.body = body;
  block.argument = argument;
  gridDim.x = blocks;
  const unsigned ends = blocks_at_each_end;
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
    if (ends != 0 && blockIdx.x == ends && blocks > 2 * ends) blockIdx.x = blocks - ends;
    if (cooperative) {
      RunFibers(threads);
      continue;
    }
    for (unsigned turn = 0; turn < threads; ++turn) {
      threadIdx.x = InTurn(turn, threads);
      body(argument);
    }
  }
  std::fesetenv(&environment);
  return nullptr;
}

void Yield() {
  if (!block.cooperative) {
    std::fputs("jaxacts emulator: a kernel that synchronises needs a cooperative launch\n", stderr);
    std::abort();
  }
  Switch(block.fibers[threadIdx.x].place, block.scheduler);
}

void Exchange(void* value, size_t size, unsigned partner) {
  Fiber& self = block.fibers[threadIdx.x];
  const unsigned slot = self.exchanges++ % 2;
  std::memcpy(self.mailboxes[slot], value, size);
  Yield();
  std::memcpy(value, block.fibers[partner].mailboxes[slot], size);
}

}  // namespace jaxacts::emulator
