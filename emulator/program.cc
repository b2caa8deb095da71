#include "emulator/program.h"

#include <algorithm>
#include <unordered_map>

#include "emulator/fault.h"

namespace jaxacts::emulator {
namespace {

using Scope = std::unordered_map<Text, Operand>;

class Decoder {
 public:
  Decoder(Program& program, Text module) : program_(program), module_(module) { Constant(0); }

  void DecodeKernel(const Function& kernel) {
    scopes_.push_back({{"%tid.x", kThread}, {"%ctaid.x", kBlockX}, {"%ctaid.y", kBlockY}});
    Scope parameters;
    for (const Declaration& parameter : kernel.parameters) {
      parameters[parameter.names[0]] = Allocate(kParameters, parameter);
      const int64_t end = program_.window_bytes[kParameters];
      program_.parameters.push_back({end - parameter.bytes, parameter.bytes});
    }
    program_.most_threads = kernel.most_threads;
    DecodeBody(kernel, parameters);
  }

 private:
  // A function's labels, and the branches that wait for them. A return's label is empty.
  struct Labels {
    std::unordered_map<Text, size_t> places;
    std::vector<std::pair<size_t, Text>> branches;
  };

  void DecodeBody(const Function& function, const Scope& parameters) {
    scopes_.push_back(parameters);
    Labels labels;
    for (Text statement : function.statements) {
      if (statement == "{") {
        scopes_.emplace_back();
      } else if (statement == "}") {
        scopes_.pop_back();
      } else if (statement.ends_with(':')) {
        labels.places[statement.substr(0, statement.size() - 1)] = program_.code.size();
      } else if (!statement.starts_with('.')) {
        try {
          DecodeInstruction(statement, labels);
        } catch (const std::exception& error) {
          throw Fault(Quote(statement, error.what()));
        }
      } else if (!statement.starts_with(".pragma")) {
        Declare(Declaration(statement), scopes_.back());
      }
    }
    labels.places[""] = program_.code.size();
    for (const auto [branch, label] : labels.branches) {
      program_.code[branch].target = labels.places.at(label);
    }
    scopes_.pop_back();
  }

  void DecodeInstruction(Text statement, Labels& labels) {
    Instruction instruction{.text = statement};
    std::vector<Text> operands = Split(statement, " \t\n,");
    if (operands[0].starts_with('@')) {
      instruction.runs_if = operands[0][1] != '!';
      instruction.guard = Resolve(operands[0].substr(2 - instruction.runs_if));
      operands.erase(operands.begin());
    }
    Opcode opcode(operands[0]);
    operands.erase(operands.begin());
    const Text name = opcode.name;
    if (name == "pmevent") return;
    if (name == "call" && instruction.guard == kZero) return InlineCall(operands);
    if (name == "bra" || name == "ret") {
      instruction.kind = Instruction::kBranch;
      opcode.Take("uni");
      labels.branches.emplace_back(program_.code.size(), name == "bra" ? operands.at(0) : "");
    } else if (name == "bar" && opcode.Take("sync") && operands == std::vector<Text>{"0"}) {
      instruction.kind = Instruction::kBarrier;
      program_.has_barrier = true;
    } else if (name == "shfl" && opcode.Take("sync") && opcode.Take("bfly")) {
      instruction.kind = Instruction::kShuffle;
      operands.at(0) = operands[0].substr(0, operands[0].find('|'));  // nvcc never reads its flag.
      SetOperands(instruction, operands);
    } else if (name == "ld" || name == "st") {
      DecodeAccess(instruction, opcode, operands);
    } else if (name == "mov" && statement.find('{') != Text::npos) {
      return DecodePacking(instruction, opcode.types.at(0), Items(operands[0]), Items(operands[1]));
    } else {
      instruction.formula = FormulaOf(opcode);
      SetOperands(instruction, operands);
      if (instruction.formula.reads_carry) instruction.sources[3] = kCarry;
      program_.code.push_back(instruction);
      if (instruction.formula.writes_carry) Add(instruction, "mov.b64", kCarry, instruction.result);
      return;
    }
    opcode.Finish();
    program_.code.push_back(instruction);
  }

  void SetOperands(Instruction& instruction, const std::vector<Text>& operands) {
    instruction.result = Target(operands.at(0));
    for (size_t i = 1; i < operands.size(); ++i)
      instruction.sources.at(i - 1) = Resolve(operands[i]);
  }

  void DecodeAccess(Instruction& access, Opcode& opcode, const std::vector<Text>& operands) {
    const bool loads = opcode.name == "ld";
    access.kind = loads ? Instruction::kLoad : Instruction::kStore;
    access.formula.type = opcode.types.at(0);
    if (opcode.Take("global")) access.space = Instruction::kGlobal;
    for (Text space : {"param", "shared", "local", "const"}) {
      if (opcode.Take(space)) access.space = Instruction::kOnChip;
    }
    for (Text implied : {"nc", "v2", "v4"}) opcode.Take(implied);
    const std::vector<Text> data = Items(operands.at(!loads));
    access.elements = data.size();
    for (size_t i = 0; i < data.size(); ++i) {
      access.sources.at(i) = loads ? Target(data[i]) : Resolve(data[i]);
    }
    const std::vector<Text> address = Split(Items(operands.at(loads))[0], "+");
    access.result = Resolve(address[0]);
    if (address.size() > 1) access.offset = Literal(address[1]).value();
  }

  // Between one register and several narrower ones, lowest first.
  void DecodePacking(const Instruction& move, Type type, const std::vector<Text>& to,
                     const std::vector<Text>& from) {
    const int width = type.bits / std::max(to.size(), from.size());
    for (size_t i = 0; i < to.size(); ++i) {
      Add(move, "shr.b64", Target(to[i]), Resolve(from[0]), Constant(i * width));
    }
    for (size_t i = 1; i < from.size(); ++i) {
      const Operand whole = Target(to[0]);
      Add(move, "bfi.b64", whole, Resolve(from[i]), whole, Constant(i * width), Constant(width));
    }
  }

  void Add(Instruction like, Text opcode, Operand result, Operand a, Operand b = kZero,
           Operand c = kZero, Operand d = kZero) {
    like.formula = FormulaOf(Opcode(opcode));
    like.result = result;
    like.sources = {a, b, c, d};
    program_.code.push_back(like);
  }

  // The operands are (results), name, (arguments), and those in brackets are variables.
  void InlineCall(const std::vector<Text>& operands) {
    const bool has_results = operands.at(0).starts_with('(');
    const Function callee(FindFunction(module_, operands.at(has_results)));
    Scope parameters;
    const auto bind = [&](const std::vector<Declaration>& declared, Text given) {
      for (size_t i = 0; i < declared.size(); ++i) {
        parameters[declared[i].names[0]] = Resolve(Items(given).at(i));
      }
    };
    bind(callee.results, operands.front());
    bind(callee.parameters, operands.back());
    DecodeBody(callee, parameters);
  }

  void Declare(const Declaration& declared, Scope& scope) {
    const Text space = declared.space;
    if (space == ".reg") {
      for (Text name : declared.names) scope[name] = program_.registers++;
      return;
    }
    // A thread's arguments to a call are as private as its local memory.
    const bool is_private = space == ".local" || space == ".param";
    const Window window = is_private ? kLocal : space == ".shared" ? kShared : kTables;
    scope[declared.names[0]] = Allocate(window, declared);
    if (window != kTables) return;
    program_.tables.resize(program_.window_bytes[kTables]);
    size_t at = program_.tables.size() - declared.bytes;
    for (Text byte : declared.initial_bytes) program_.tables.at(at++) = Literal(byte).value();
  }

  // Gives the address.
  Operand Allocate(Window window, const Declaration& declared) {
    int64_t& used = program_.window_bytes[window];
    const int64_t offset =
        (used + declared.alignment - 1) / declared.alignment * declared.alignment;
    used = offset + declared.bytes;
    return Constant((window << kWindowBits) + offset);
  }

  Operand Constant(uint64_t value) {
    const auto [place, is_new] = constants_.try_emplace(value, ~int(program_.constants.size()));
    if (is_new) program_.constants.emplace_back().fill(value);
    return place->second;
  }

  Operand Target(Text name) {
    const Operand operand = name == "_" ? program_.registers++ : Resolve(name);
    if (operand < 0) throw Fault(std::string(name) + " is no register");
    return operand;
  }

  Operand Resolve(Text name) {
    if (const auto value = Literal(name)) return Constant(*value);
    // `.reg .b32 %r<9>` declares %r, and its members get their registers as they are used.
    const Text family = name.substr(0, name.find_last_not_of("0123456789") + 1);
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (const auto found = scope->find(name); found != scope->end()) return found->second;
      if (name[0] == '%' && scope->contains(family)) return (*scope)[name] = program_.registers++;
    }
    Declare(FindVariable(module_, name), scopes_.front());
    return scopes_.front().at(name);
  }

  Program& program_;
  const Text module_;
  std::vector<Scope> scopes_;
  std::unordered_map<uint64_t, Operand> constants_;
};

}  // namespace

Program::Program(Text definition, Text module) {
  Decoder(*this, module).DecodeKernel(Function(definition));
}

std::string Quote(Text instruction, const char* problem) {
  std::string quoted;
  for (Text word : Split(instruction, " \t\n")) (quoted += quoted.empty() ? "`" : " ") += word;
  return quoted + "`: " + problem;
}

}  // namespace jaxacts::emulator
