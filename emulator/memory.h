// What a launch may read and write. Every access is checked.
#pragma once

#include <vector>

#include "emulator/program.h"

namespace jaxacts::emulator {

struct Region {
  uint64_t address = 0, bytes = 0;
  char* data = nullptr;
  bool is_writable = false;
};

// The buffers of one call, at addresses so far apart that no overrun of one reaches another.
class Buffers {
 public:
  // Gives the buffer's address, which is `offset` bytes past an aligned one.
  uint64_t Add(void* data, uint64_t bytes, int offset, bool is_result);
  const Region* Near(uint64_t address) const;

 private:
  static constexpr int kSpacingBits = 40;
  std::vector<Region> regions_;
};

class Memory {
 public:
  Memory(const Program& program, const Buffers& buffers, std::string parameters, int threads);

  void StartBlock();
  void PassBarrier();

  // Where the instruction's bytes are on the host, if this thread may have them.
  char* Access(const Instruction& instruction, uint64_t address, int bytes, int thread);

 private:
  // The threads that have used a byte of shared memory since the last barrier.
  struct Users {
    static constexpr int16_t kNone = -1, kSeveral = -2;
    int16_t writer = kNone, reader = kNone;
  };

  void CheckForRace(uint64_t offset, int bytes, int thread, bool writes);

  const Buffers& buffers_;
  std::string storage_[kWindows];
  Region windows_[kWindows];
  std::vector<Users> users_;
};

}  // namespace jaxacts::emulator
