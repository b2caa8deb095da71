#include "emulator/block.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "emulator/fault.h"

namespace jaxacts::emulator {
namespace {

// Lanes that are at the same instruction.
struct Strand {
  size_t at;
  Lanes lanes;
};

class Warp {
 public:
  Warp(const Program& program, Memory& memory, Register* registers, int first_thread)
      : program_(program), memory_(memory), registers_(registers), first_thread_(first_thread) {}

  // Gives the barrier at which it stops, or the end of the code.
  size_t Run(size_t start) {
    const size_t end = program_.code.size();
    Strand strand{start, kAllLanes};
    try {
      while (true) {
        if (!others_.empty() && strand.at >= others_.back().at) strand = Yield(strand);
        if (strand.at < end) {
          if (Step(strand)) return strand.at;
        } else if (waiting_.lanes != 0) {
          strand = waiting_;
          Diverges();
        } else {
          return end;
        }
      }
    } catch (const Fault& fault) {
      throw Fault(Quote(program_.code[strand.at].text, fault.what()));
    }
  }

 private:
  // Returns whether the whole warp has come to a barrier.
  bool Step(Strand& strand) {
    const Instruction& instruction = program_.code[strand.at];
    const Lanes active = strand.lanes & Guard(instruction);
    switch (active == 0 ? Instruction::kBranch : instruction.kind) {
      case Instruction::kCompute:
        Compute(instruction, active);
        break;
      case Instruction::kLoad:
      case Instruction::kStore:
        Move(instruction, active);
        break;
      case Instruction::kBranch:
        if (active == strand.lanes) return strand.at = instruction.target, false;
        if (active != 0) SetAside({instruction.target, active});
        strand.lanes &= ~active;
        break;
      case Instruction::kShuffle:
      case Instruction::kBarrier:
        if (active != strand.lanes || (waiting_.lanes != 0 && waiting_.at != strand.at)) Diverges();
        waiting_ = {strand.at, waiting_.lanes | active};
        if (waiting_.lanes != kAllLanes) return strand = {program_.code.size(), 0}, false;
        strand = std::exchange(waiting_, {});
        if (instruction.kind == Instruction::kBarrier) return true;
        Shuffle(instruction);
    }
    ++strand.at;
    return false;
  }

  [[noreturn]] void Diverges() const {
    throw Fault("warp " + std::to_string(first_thread_ / kLanes) +
                " diverges: only some of its lanes come here");
  }

  void SetAside(Strand strand) {
    const auto is_ahead = [&](Strand other) { return other.at > strand.at; };
    const auto place = std::find_if_not(others_.begin(), others_.end(), is_ahead);
    if (place != others_.end() && place->at == strand.at) {
      place->lanes |= strand.lanes;
    } else {
      others_.insert(place, strand);
    }
  }

  Strand Yield(Strand strand) {
    SetAside(strand);
    strand = others_.back();
    others_.pop_back();
    return strand;
  }

  const Register& Read(Operand operand) const {
    return operand < 0 ? program_.constants[~operand] : registers_[operand];
  }

  Lanes Guard(const Instruction& instruction) const {
    if (instruction.guard == kZero) return kAllLanes;
    const Register& flags = Read(instruction.guard);
    Lanes lanes = 0;
    for (int lane = 0; lane < kLanes; ++lane) lanes |= Lanes(flags[lane] & 1) << lane;
    return instruction.runs_if ? lanes : ~lanes;
  }

  void Compute(const Instruction& instruction, Lanes active) {
    const Formula& formula = instruction.formula;
    const auto [a, b, c, d] = instruction.sources;
    if (formula.rounding != FE_TONEAREST) std::fesetround(formula.rounding);
    formula.compute(formula, registers_[instruction.result],
                    {&Read(a), &Read(b), &Read(c), &Read(d)}, active);
    if (formula.rounding != FE_TONEAREST) std::fesetround(FE_TONEAREST);
  }

  void Move(const Instruction& instruction, Lanes active) {
    switch (instruction.formula.type.bits) {
      case 8:
        return MoveWords<uint8_t>(instruction, active);
      case 16:
        return MoveWords<uint16_t>(instruction, active);
      case 32:
        return MoveWords<uint32_t>(instruction, active);
      default:
        return MoveWords<uint64_t>(instruction, active);
    }
  }

  template <class Word>
  void MoveWords(const Instruction& instruction, Lanes active) {
    const Register& bases = Read(instruction.result);
    for (; active != 0; active &= active - 1) {
      const int lane = std::countr_zero(active);
      char* data = memory_.Access(instruction, bases[lane] + instruction.offset,
                                  instruction.elements * sizeof(Word), first_thread_ + lane);
      for (int i = 0; i < instruction.elements; ++i, data += sizeof(Word)) {
        const Operand operand = instruction.sources[i];
        Word word = Read(operand)[lane];
        if (instruction.kind == Instruction::kStore) {
          std::memcpy(data, &word, sizeof(word));
        } else {
          std::memcpy(&word, data, sizeof(word));
          registers_[operand][lane] = instruction.formula.type.Extend(word);
        }
      }
    }
  }

  void Shuffle(const Instruction& instruction) {
    const auto [value, distance, last_lane, members] = instruction.sources;
    const Register values = Read(value);
    for (int lane = 0; lane < kLanes; ++lane) {
      if (Lanes(Read(members)[lane]) != kAllLanes || uint32_t(Read(last_lane)[lane]) != 31) {
        throw Fault("the emulator knows only shuffles among a whole warp");
      }
      registers_[instruction.result][lane] = values[(lane ^ Read(distance)[lane]) % kLanes];
    }
  }

  const Program& program_;
  Memory& memory_;
  Register* const registers_;
  const int first_thread_;
  std::vector<Strand> others_;  // The furthest behind comes last.
  Strand waiting_{};            // For the rest of the warp, at a shuffle or a barrier.
};

}  // namespace

void RunBlock(const Program& program, Memory& memory, unsigned x, unsigned y, int threads) {
  // Without a barrier a warp ends before the next one starts, and they can share their registers.
  const size_t warps = threads / kLanes, spacing = program.has_barrier ? program.registers : 0;
  thread_local std::vector<Register> all_registers;
  all_registers.resize(std::max(all_registers.size(), (warps - 1) * spacing + program.registers));
  memory.StartBlock();
  for (size_t start = 0, stop = 0; start <= program.code.size(); start = stop + 1) {
    for (size_t warp = 0; warp < warps; ++warp) {
      Register* registers = &all_registers[warp * spacing];
      for (int lane = 0; lane < kLanes; ++lane) registers[kThread][lane] = warp * kLanes + lane;
      registers[kBlockX].fill(x);
      registers[kBlockY].fill(y);
      const size_t own_stop = Warp(program, memory, registers, warp * kLanes).Run(start);
      if (warp > 0 && own_stop != stop) {
        const Text barrier = program.code[std::min(own_stop, stop)].text;
        throw Fault(Quote(barrier, "the block diverges: only some of its warps come here"));
      }
      stop = own_stop;
    }
    memory.PassBarrier();
  }
}

}  // namespace jaxacts::emulator
