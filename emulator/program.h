// A kernel in the form that the emulator runs: names resolved, and calls inlined.
#pragma once

#include <string>
#include <vector>

#include "emulator/formulas.h"

namespace jaxacts::emulator {

// Each address space has a window of its own, whose number is in an address's upper bits.
enum Window { kParameters = 1, kShared, kLocal, kTables, kWindows };
inline constexpr int kWindowBits = 20;

// A register's number, or the complement of a constant's. The first constant is 0.
using Operand = int;
inline constexpr Operand kZero = ~0;
enum : Operand { kThread, kBlockX, kBlockY, kCarry, kFirstFreeRegister };

struct Instruction {
  enum Kind { kCompute, kLoad, kStore, kBranch, kShuffle, kBarrier } kind = kCompute;
  Text text;
  Operand guard = kZero;
  bool runs_if = false;
  // A load's or a store's `sources` are its data, and `result` is the base of its address.
  Operand result = kZero;
  std::array<Operand, 4> sources = {kZero, kZero, kZero, kZero};
  Formula formula;
  // Of a load or a store.
  enum Space { kGlobal, kOnChip, kGeneric } space = kGeneric;
  int elements = 1;
  int64_t offset = 0;
  size_t target = 0;  // Of a branch.
};

struct Program {
  // The texts must outlive it.
  Program(Text definition, Text module);

  struct Parameter {
    int64_t offset, bytes;
  };

  std::vector<Instruction> code;
  std::vector<Register> constants;
  std::vector<Parameter> parameters;
  std::string tables;  // The maths library's constants.
  int64_t window_bytes[kWindows] = {};
  int registers = kFirstFreeRegister, most_threads = 0;
  bool has_barrier = false;
};

// A message about an instruction, which quotes it.
std::string Quote(Text instruction, const char* problem);

}  // namespace jaxacts::emulator
