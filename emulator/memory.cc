#include "emulator/memory.h"

#include <algorithm>

#include "emulator/fault.h"

namespace jaxacts::emulator {
namespace {

constexpr char kNanByte = -1;  // A run of these is a NaN in every float format.

[[noreturn]] void Refuse(int thread, bool writes, int bytes, const std::string& where) {
  throw Fault("thread " + std::to_string(thread) + (writes ? " writes " : " reads ") +
              std::to_string(bytes) + " bytes " + where);
}

}  // namespace

uint64_t Buffers::Add(void* data, uint64_t bytes, int offset, bool is_result) {
  for (Region& region : regions_) {
    if (region.data != data || region.bytes != bytes) continue;
    region.is_writable |= is_result;
    return region.address;
  }
  const uint64_t address = (uint64_t(regions_.size() + 1) << kSpacingBits) + offset;
  regions_.push_back({address, bytes, static_cast<char*>(data), is_result});
  return address;
}

const Region* Buffers::Near(uint64_t address) const {
  const uint64_t index = (address >> kSpacingBits) - 1;
  return index < regions_.size() ? &regions_[index] : nullptr;
}

Memory::Memory(const Program& program, const Buffers& buffers, std::string parameters, int threads)
    : buffers_(buffers), users_(program.window_bytes[kShared]) {
  storage_[kParameters] = std::move(parameters);
  storage_[kShared].resize(program.window_bytes[kShared]);
  storage_[kLocal].resize(program.window_bytes[kLocal] * threads, kNanByte);
  storage_[kTables] = program.tables;
  for (int window = kParameters; window < kWindows; ++window) {
    windows_[window] = {uint64_t(window) << kWindowBits, uint64_t(program.window_bytes[window]),
                        storage_[window].data(), window == kShared || window == kLocal};
  }
}

void Memory::StartBlock() {
  std::fill(storage_[kShared].begin(), storage_[kShared].end(), kNanByte);
  PassBarrier();
}

void Memory::PassBarrier() { std::fill(users_.begin(), users_.end(), Users()); }

char* Memory::Access(const Instruction& instruction, uint64_t address, int bytes, int thread) {
  const bool writes = instruction.kind == Instruction::kStore;
  if (instruction.space == Instruction::kOnChip) address = uint32_t(address);
  const uint64_t window = address >> kWindowBits;
  const bool is_in_window =
      instruction.space == Instruction::kGlobal ? window == kTables : window < kWindows;
  const Region* region = is_in_window ? &windows_[window] : buffers_.Near(address);
  const uint64_t offset = region ? address - region->address : 0;
  if (!region || offset >= region->bytes || bytes > region->bytes - offset) {
    const bool is_on_chip = instruction.space == Instruction::kOnChip;
    Refuse(thread, writes, bytes,
           is_on_chip ? "outside its variables" : "outside the call's buffers");
  }
  if ((address & (bytes - 1)) != 0) Refuse(thread, writes, bytes, "at a misaligned address");
  if (writes && !region->is_writable) Refuse(thread, writes, bytes, "of an operand");
  if (window == kShared) CheckForRace(offset, bytes, thread, writes);
  return region->data + offset + (window == kLocal ? thread * region->bytes : 0);
}

void Memory::CheckForRace(uint64_t offset, int bytes, int thread, bool writes) {
  const auto is_other = [&](int user) { return user != Users::kNone && user != thread; };
  for (int i = 0; i < bytes; ++i) {
    auto& [writer, reader] = users_[offset + i];
    if (is_other(writer) || (writes && is_other(reader))) {
      Refuse(thread, writes, bytes,
             std::string("of shared memory in a race: another thread has ") +
                 (is_other(writer) ? "written" : "read") + " them since the last barrier");
    }
    if (writes) {
      writer = thread;
    } else {
      reader = is_other(reader) ? Users::kSeveral : thread;
    }
  }
}

}  // namespace jaxacts::emulator
