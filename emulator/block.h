// Runs one block of a launch on the calling thread.
//
// Each warp in turn runs to the next barrier, one instruction at a time for all of its lanes. Where
// the lanes part, those that are furthest behind go first, so that they meet the others again.
#pragma once

#include "emulator/memory.h"

namespace jaxacts::emulator {

void RunBlock(const Program& program, Memory& memory, unsigned x, unsigned y, int threads);

}  // namespace jaxacts::emulator
