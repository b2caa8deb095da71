// The syntax of PTX, as far as nvcc writes it. Every view points into the text that was given.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace jaxacts::emulator {

using Text = std::string_view;

struct Type {
  enum Kind { kUnsigned, kSigned, kFloat, kBfloat } kind = kUnsigned;
  int bits = 64;
  bool is_pair = false;  // Two such numbers in one word.

  static std::optional<Type> Named(Text name);
  bool IsInteger() const { return kind <= kSigned; }

  // The number in a register's low bits. The bits above them may hold anything.
  uint64_t Extend(uint64_t value) const {
    const int spare = 64 - bits;
    return kind == kSigned ? int64_t(value << spare) >> spare : value << spare >> spare;
  }
};

// Such as ld.global.v4.b32. Whoever decodes it takes the modifiers that it knows, and `Finish`
// refuses the others.
class Opcode {
 public:
  explicit Opcode(Text text);
  Text name;
  std::vector<Type> types;

  bool Take(Text modifier);
  void Finish() const;
  [[noreturn]] void Refuse() const;

 private:
  Text text_;
  std::vector<Text> modifiers_;
};

// Such as `.shared .align 16 .b8 bytes[128]` or `.reg .f16 low, high`.
struct Declaration {
  explicit Declaration(Text text);
  Text space;
  std::vector<Text> names;
  int64_t bytes = 0, alignment = 0;
  std::vector<Text> initial_bytes;
};

struct Function {
  explicit Function(Text definition);
  std::vector<Declaration> results, parameters;
  int most_threads = 1024;
  // Each is an instruction, a declaration, a label with its colon, or one brace.
  std::vector<Text> statements;
};

// These search a module, and throw if it lacks the name.
Text FindFunction(Text module, Text name);
Declaration FindVariable(Text module, Text name);

// Cuts at the separators outside brackets, and leaves out spaces and empty parts.
std::vector<Text> Split(Text text, Text separators);
// The items of "{a, b}" or "(a, b)". Any other text is its own only item.
std::vector<Text> Items(Text text);
// The bits of an integer or of a float such as 0f3F800000, if that is what the text is.
std::optional<uint64_t> Literal(Text text);

}  // namespace jaxacts::emulator
