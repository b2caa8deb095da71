#include "emulator/ptx.h"

#include <algorithm>
#include <charconv>
#include <functional>
#include <string>

#include "emulator/fault.h"

namespace jaxacts::emulator {
namespace {

constexpr Text kSpaces = " \t\n";

Text Trim(Text text) {
  text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
  return text.substr(0, text.find_last_not_of(kSpaces) + 1);
}

int Nesting(char c) {
  return (c == '{' || c == '(' || c == '[') - (c == '}' || c == ')' || c == ']');
}

// The position after the bracket that closes the one at `open`.
size_t AfterClosing(Text text, size_t open) {
  for (size_t depth = 0; open < text.size(); ++open) {
    if ((depth += Nesting(text[open])) == 0) return open + 1;
  }
  throw Fault("a bracket in the PTX is never closed");
}

std::vector<Text> Statements(Text body) {
  std::vector<Text> statements;
  while (!(body = Trim(body)).empty()) {
    const bool is_comment = body.starts_with("//");
    const size_t end = Nesting(body[0]) ? 0 : body.find_first_of(is_comment ? "\n" : ";:");
    if (end == Text::npos) throw Fault("a statement in the PTX never ends");
    if (!is_comment) statements.push_back(body.substr(0, end + (body[end] != ';')));
    body.remove_prefix(end + 1);
  }
  return statements;
}

// What stands before a function's body: .func (results) name(parameters) directives.
struct Head {
  Text results, name, parameters;
  size_t end;  // Of the body's brace, or of the semicolon if there is no body.

  explicit Head(Text text) : end(text.find_first_of("{;")) {
    size_t open = text.find('(');
    if (Trim(text.substr(0, open)).ends_with(".func")) {
      results = text.substr(open, AfterClosing(text, open) - open);
      open = text.find('(', open + 1);
    }
    name = Split(text.substr(0, open), kSpaces).back();
    parameters = text.substr(open, AfterClosing(text, open) - open);
  }
};

}  // namespace

std::optional<Type> Type::Named(Text name) {
  if (name == "pred") return Type{kUnsigned, 1};
  const bool is_pair = name.ends_with("x2");
  if (is_pair) name.remove_suffix(2);
  if (name == "bf16") return Type{kBfloat, 16, is_pair};
  const auto bits = Literal(name.substr(1));
  if (!bits || *bits > 64 || Text("busf").find(name[0]) == Text::npos) return std::nullopt;
  return Type{name[0] == 'f' ? kFloat : name[0] == 's' ? kSigned : kUnsigned, int(*bits), is_pair};
}

Opcode::Opcode(Text text) : text_(text) {
  for (Text part : Split(text, ".")) {
    if (name.empty()) {
      name = part;
    } else if (const auto type = Type::Named(part)) {
      types.push_back(*type);
    } else {
      modifiers_.push_back(part);
    }
  }
}

bool Opcode::Take(Text modifier) { return std::erase(modifiers_, modifier); }

void Opcode::Finish() const {
  if (!modifiers_.empty()) Refuse();
}

void Opcode::Refuse() const { throw Fault("the emulator does not know " + std::string(text_)); }

Declaration::Declaration(Text text) {
  const std::vector<Text> sides = Split(text, "="), words = Split(sides[0], " \t\n,");
  if (sides.size() > 1) initial_bytes = Items(sides[1]);
  for (auto word = words.begin(); word != words.end(); ++word) {
    if (*word == ".align") {
      alignment = Literal(*++word).value();
    } else if ((*word)[0] != '.') {
      const size_t bracket = word->find_first_of("[<");
      names.push_back(word->substr(0, bracket));
      if (word->ends_with(']')) bytes *= Literal(Items(word->substr(bracket))[0]).value();
    } else if (const auto type = Type::Named(word->substr(1))) {
      bytes = type->bits / 8;
      alignment = std::max(alignment, bytes);
    } else {
      space = *word;  // Any linkage comes before it.
    }
  }
}

Function::Function(Text definition) {
  const Head head(definition);
  for (Text result : Items(head.results)) results.emplace_back(result);
  for (Text parameter : Items(head.parameters)) parameters.emplace_back(parameter);
  if (const size_t bound = definition.rfind(".maxntid", head.end); bound != Text::npos) {
    most_threads = Literal(Split(definition.substr(bound, head.end - bound), " \n,")[1]).value();
  }
  statements = Statements(definition.substr(head.end));
}

Text FindFunction(Text module, Text name) {
  // A module has megabytes, and nearly all of its names start alike.
  const std::boyer_moore_horspool_searcher searcher(name.begin(), name.end());
  const auto next = [&](size_t from) {
    return size_t(std::search(module.begin() + from, module.end(), searcher) - module.begin());
  };
  for (size_t at = next(0); at < module.size(); at = next(at + 1)) {
    const size_t line = module.rfind('\n', at) + 1;
    const Text before = module.substr(line, at - line), rest = module.substr(line);
    if (before.find(".entry") == Text::npos && before.find(".func") == Text::npos) continue;
    const Head head(rest);
    if (head.name == name && rest[head.end] == '{') {
      return rest.substr(0, AfterClosing(rest, head.end));
    }
  }
  throw Fault("the PTX has no function " + std::string(name));
}

Declaration FindVariable(Text module, Text name) {
  const size_t at = module.find(" " + std::string(name) + "[");
  if (at == Text::npos) throw Fault("the emulator does not know " + std::string(name));
  const size_t line = module.rfind('\n', at) + 1;
  return Declaration(module.substr(line, module.find(';', at) - line));
}

std::vector<Text> Split(Text text, Text separators) {
  std::vector<Text> parts;
  for (size_t begin = 0, at = 0, depth = 0; at <= text.size(); ++at) {
    if (at < text.size()) depth += Nesting(text[at]);
    if (at < text.size() && (depth != 0 || separators.find(text[at]) == Text::npos)) continue;
    if (const Text part = Trim(text.substr(begin, at - begin)); !part.empty())
      parts.push_back(part);
    begin = at + 1;
  }
  return parts;
}

std::vector<Text> Items(Text text) {
  const bool is_list = !text.empty() && Nesting(text[0]);
  return Split(is_list ? text.substr(1, text.size() - 2) : text, ",");
}

std::optional<uint64_t> Literal(Text text) {
  const bool is_negative = text.starts_with('-');
  text.remove_prefix(is_negative);
  text.remove_suffix(text.ends_with('U'));
  const bool is_hex = text.size() > 2 && text[0] == '0' && text[1] > '9';
  uint64_t value;
  const char* end = text.data() + text.size();
  const auto read = std::from_chars(text.data() + 2 * is_hex, end, value, is_hex ? 16 : 10);
  if (read.ec != std::errc() || read.ptr != end) return std::nullopt;
  return is_negative ? -value : value;
}

}  // namespace jaxacts::emulator
