#include "emulator/formulas.h"

#include <algorithm>
#include <utility>

#include "emulator/approximate.h"

#define JAXACTS_OP inline
#include "ops/half_bits.h"

namespace jaxacts::emulator {
namespace {

using Compute = decltype(Formula::compute);

// One lane's sources.
struct In {
  const Formula& formula;
  uint64_t a, b, c, d;

  int Bits() const { return formula.type.bits; }
  bool IsSigned() const { return formula.type.kind == Type::kSigned; }
  uint64_t A() const { return formula.source_type.Extend(a); }
  uint64_t B() const { return formula.source_type.Extend(b); }
  bool IsLess() const { return IsSigned() ? int64_t(A()) < int64_t(B()) : A() < B(); }
  uint64_t Carry() const { return d >> 32 & 1; }
  uint64_t HighProduct() const {
    using Wide = unsigned __int128;
    const auto wide = [&](uint64_t x) { return IsSigned() ? Wide(int64_t(x)) : Wide(x); };
    return wide(A()) * wide(B()) >> Bits();
  }
};

template <class Function>
Compute EachLane(Function) {
  return [](const Formula& formula, Register& result, const Formula::Sources& from, Lanes active) {
    const auto [a, b, c, d] = from;
    // Every lane computes, so that the loop has no branch. No formula can trap.
    Register all;
    for (int lane = 0; lane < kLanes; ++lane) {
      all[lane] = Function()(In{formula, (*a)[lane], (*b)[lane], (*c)[lane], (*d)[lane]});
    }
    if (active == kAllLanes) return void(result = all);
    for (; active != 0; active &= active - 1) {
      result[std::countr_zero(active)] = all[std::countr_zero(active)];
    }
  };
}

template <class F>
F FloatOf(uint64_t bits) {
  return BitCast<F>(std::conditional_t<sizeof(F) == 4, uint32_t, uint64_t>(bits));
}

// A GPU's float32 arithmetic gives only one NaN.
uint64_t BitsOf(float x) {
  return (BitCast<uint32_t>(x) | -uint32_t(x != x)) & ~(uint32_t(x != x) << 31);
}
uint64_t BitsOf(double x) { return BitCast<uint64_t>(x); }

float WidenHalf(Type type, uint64_t bits) {
  const uint32_t half = bits & 0xffff;
  return type.kind == Type::kBfloat ? WidenBfloat16<float>(half) : WidenFloat16<float>(half);
}

uint64_t NarrowHalf(Type type, float x) {
  if (x != x) return 0x7fff;
  return type.kind == Type::kBfloat ? NarrowToBfloat16<float, uint32_t>(x)
                                    : NarrowToFloat16<float, uint32_t>(x);
}

double Widen(Type type, uint64_t bits) {
  return type.bits == 64   ? FloatOf<double>(bits)
         : type.bits == 32 ? FloatOf<float>(bits)
                           : WidenHalf(type, bits);
}

uint64_t Narrow(Type type, double x) {
  return type.bits == 64 ? BitsOf(x) : type.bits == 32 ? BitsOf(float(x)) : NarrowHalf(type, x);
}

// These pass over a NaN, and put -0 below +0.
template <class F>
F Larger(F a, F b) {
  if (a == b || b != b) [[unlikely]]
    return b != b || std::signbit(b) ? a : b;
  return a > b ? a : b;
}
template <class F>
F Smaller(F a, F b) {
  return -Larger(-a, -b);
}

enum Relation { kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8 };

unsigned TakeRelations(Opcode& opcode) {
  // Each stands at the position whose bits are the relations for which it holds.
  constexpr Text kNames[] = {"",    "lt",  "eq",  "le",  "gt",  "ne",  "ge", "num",
                             "nan", "ltu", "equ", "leu", "gtu", "neu", "geu"};
  for (unsigned relations = 1; relations < std::size(kNames); ++relations) {
    if (opcode.Take(kNames[relations])) return relations;
  }
  opcode.Refuse();
}

// Returns whether the result is rounded to a whole number.
bool TakeRounding(Opcode& opcode, Formula& formula) {
  constexpr std::pair<Text, int> kModes[] = {
      {"rni", FE_TONEAREST}, {"rzi", FE_TOWARDZERO}, {"rmi", FE_DOWNWARD}, {"rpi", FE_UPWARD}};
  for (const auto [name, mode] : kModes) {
    const bool to_whole = opcode.Take(name);
    if (to_whole || opcode.Take(name.substr(0, 2))) return formula.rounding = mode, to_whole;
  }
  return false;
}

uint64_t Permute(In x) {
  const uint64_t bytes = x.B() << 32 | x.A();
  uint64_t result = 0;
  for (int i = 0; i < 4; ++i) {
    const unsigned selector = x.c >> 4 * i;
    const int8_t byte = bytes >> 8 * (selector & 7);
    result |= uint64_t(uint8_t(selector & 8 ? byte >> 7 : byte)) << 8 * i;
  }
  return result;
}

uint64_t InsertField(In x) {
  const unsigned position = x.c & 0xff, length = x.d & 0xff;
  if (position >= 64) return x.b;
  const uint64_t field = (length >= 64 ? ~0ull : (1ull << length) - 1) << position;
  return (x.b & ~field) | (x.a << position & field);
}

uint64_t ShiftRight(In x) {
  const uint32_t count = x.b;
  return x.IsSigned() ? int64_t(x.A()) >> std::min(count, 63u) : count < 64 ? x.A() >> count : 0;
}

Compute WithCarry(Opcode& opcode) {
  static constexpr auto kLow = [](uint64_t x) { return x & 0xffffffff; };
  const Text name = opcode.name.substr(0, 3);
  if (opcode.types[0].bits != 32) opcode.Refuse();
  if (name == "add") return EachLane([](In x) { return kLow(x.a) + kLow(x.b) + x.Carry(); });
  if (name == "sub") return EachLane([](In x) { return kLow(x.a) - kLow(x.b) - x.Carry(); });
  if (opcode.Take("lo"))
    return EachLane([](In x) { return kLow(x.a * x.b) + kLow(x.c) + x.Carry(); });
  if (!opcode.Take("hi")) opcode.Refuse();
  return EachLane([](In x) { return kLow(x.HighProduct()) + kLow(x.c) + x.Carry(); });
}

Compute OnIntegers(Opcode& opcode) {
  const Text name = opcode.name;
  if (name == "mul" || name == "mad") {  // A source that is left out is 0.
    if (opcode.Take("lo")) return EachLane([](In x) { return x.a * x.b + x.c; });
    if (opcode.Take("wide")) return EachLane([](In x) { return x.A() * x.B() + x.c; });
    if (opcode.Take("hi")) return EachLane([](In x) { return x.HighProduct() + x.c; });
  }
  if (name == "shf" && opcode.Take("wrap")) {
    if (opcode.Take("l"))
      return EachLane([](In x) { return (x.b << 32 | x.A()) << x.c % 32 >> 32; });
    if (opcode.Take("r")) return EachLane([](In x) { return (x.b << 32 | x.A()) >> x.c % 32; });
  }
  if (name == "add") return EachLane([](In x) { return x.a + x.b; });
  if (name == "sub") return EachLane([](In x) { return x.a - x.b; });
  if (name == "neg") return EachLane([](In x) { return -x.a; });
  if (name == "abs") return EachLane([](In x) { return int64_t(x.A()) < 0 ? -x.a : x.a; });
  if (name == "min") return EachLane([](In x) { return x.IsLess() ? x.a : x.b; });
  if (name == "max") return EachLane([](In x) { return x.IsLess() ? x.b : x.a; });
  if (name == "and") return EachLane([](In x) { return x.a & x.b; });
  if (name == "or") return EachLane([](In x) { return x.a | x.b; });
  if (name == "xor") return EachLane([](In x) { return x.a ^ x.b; });
  if (name == "not") return EachLane([](In x) { return ~x.a; });
  if (name == "shl") return EachLane([](In x) { return uint32_t(x.b) < 64 ? x.a << x.b % 64 : 0; });
  if (name == "shr") return EachLane([](In x) { return ShiftRight(x); });
  if (name == "popc") return EachLane([](In x) { return std::popcount(x.A()); });
  if (name == "clz") return EachLane([](In x) { return x.Bits() - std::bit_width(x.A()); });
  if (name == "bfi") return EachLane([](In x) { return InsertField(x); });
  if (name == "prmt") return EachLane([](In x) { return Permute(x); });
  if (name != "setp") opcode.Refuse();
  return EachLane([](In x) {
    return bool(x.formula.relations & (x.IsLess() ? kLess : x.A() == x.B() ? kEqual : kGreater));
  });
}

template <class F, class Function>
Compute EachFloat(Function) {
  return EachLane([](In x) {
    return BitsOf(F(Function()(FloatOf<F>(x.a), FloatOf<F>(x.b), FloatOf<F>(x.c))));
  });
}

template <class F>
Compute Approximately(Opcode& opcode) {
  const Text name = opcode.name;
  if (name == "rcp") return EachFloat<F>([](F a, F, F) { return ApproximateRcp(a); });
  if constexpr (sizeof(F) == 4) {
    if (name == "ex2") return EachFloat<F>([](F a, F, F) { return ApproximateExp2(a); });
    if (name == "lg2") return EachFloat<F>([](F a, F, F) { return ApproximateLog2(a); });
    if (name == "sqrt") return EachFloat<F>([](F a, F, F) { return ApproximateSqrt(a); });
  }
  opcode.Refuse();
}

template <class F>
Compute OnFloats(Opcode& opcode) {
  const Text name = opcode.name;
  if (opcode.Take("approx")) {
    if (!opcode.Take("ftz")) opcode.Refuse();
    return Approximately<F>(opcode);
  }
  if (name == "add") return EachFloat<F>([](F a, F b, F) { return a + b; });
  if (name == "sub") return EachFloat<F>([](F a, F b, F) { return a - b; });
  if (name == "mul") return EachFloat<F>([](F a, F b, F) { return a * b; });
  if (name == "div") return EachFloat<F>([](F a, F b, F) { return a / b; });
  if (name == "fma") return EachFloat<F>([](F a, F b, F c) { return std::fma(a, b, c); });
  if (name == "rcp") return EachFloat<F>([](F a, F, F) { return 1 / a; });
  if (name == "sqrt") return EachFloat<F>([](F a, F, F) { return std::sqrt(a); });
  if (name == "neg") return EachFloat<F>([](F a, F, F) { return -a; });
  if (name == "abs") return EachFloat<F>([](F a, F, F) { return std::abs(a); });
  if (name == "copysign") return EachFloat<F>([](F a, F b, F) { return std::copysign(b, a); });
  if (name == "max" && opcode.Take("NaN")) {
    return EachFloat<F>([](F a, F b, F) { return std::isunordered(a, b) ? NAN : Larger(a, b); });
  }
  if (name == "min" && opcode.Take("NaN")) {
    return EachFloat<F>([](F a, F b, F) { return std::isunordered(a, b) ? NAN : Smaller(a, b); });
  }
  if (name == "max") return EachFloat<F>([](F a, F b, F) { return Larger(a, b); });
  if (name == "min") return EachFloat<F>([](F a, F b, F) { return Smaller(a, b); });
  if (name != "setp") opcode.Refuse();
  return EachLane([](In x) {
    const F a = FloatOf<F>(x.a), b = FloatOf<F>(x.b);
    const unsigned relation = (a < b) * kLess | (a == b) * kEqual | (a > b) * kGreater |
                              std::isunordered(a, b) * kUnordered;
    return bool(x.formula.relations & relation);
  });
}

Compute OnHalves(Opcode& opcode) {
  if (opcode.name != "max" || !opcode.types[0].is_pair) opcode.Refuse();
  return EachLane([](In x) {
    const Type type = x.formula.type;
    const auto larger = [&](int shift) {
      const float a = WidenHalf(type, x.a >> shift), b = WidenHalf(type, x.b >> shift);
      return NarrowHalf(type, Larger(a, b)) << shift;
    };
    return larger(0) | larger(16);
  });
}

uint64_t SaturatedInteger(Type type, double whole) {
  const bool is_signed = type.kind == Type::kSigned;
  const double beyond = std::ldexp(1, type.bits - is_signed);
  if (whole >= beyond) return ~0ull >> (64 - type.bits + is_signed);
  return whole > 0                ? uint64_t(whole)
         : whole < 0 && is_signed ? int64_t(std::max(whole, -beyond))
                                  : 0;
}

Compute Conversion(Opcode& opcode, const Formula& formula, bool to_whole) {
  const Type to = formula.type, from = formula.source_type;
  if (to.IsInteger() && from.IsInteger()) {
    return EachLane([](In x) { return x.formula.type.Extend(x.A()); });
  }
  if (to.IsInteger()) {
    return EachLane([](In x) {
      return SaturatedInteger(x.formula.type, std::nearbyint(Widen(x.formula.source_type, x.a)));
    });
  }
  // Any other way to 16 bits would be rounded twice here.
  const bool is_from_float = !from.IsInteger() && from.bits == 32;
  if (to.bits == 16 && (!is_from_float || formula.rounding != FE_TONEAREST)) opcode.Refuse();
  if (from.IsInteger()) {
    return EachLane([](In x) {
      const auto convert = [&](auto n) {
        return x.Bits() == 32 ? BitsOf(float(n)) : BitsOf(double(n));
      };
      return x.formula.source_type.kind == Type::kSigned ? convert(int64_t(x.A())) : convert(x.A());
    });
  }
  if (to.is_pair) {
    return EachLane([](In x) {
      const Type type = x.formula.type;
      return NarrowHalf(type, FloatOf<float>(x.a)) << 16 | NarrowHalf(type, FloatOf<float>(x.b));
    });
  }
  if (!to_whole && opcode.Take("sat")) {
    return EachLane([](In x) {
      const double value = Widen(x.formula.source_type, x.a);
      return Narrow(x.formula.type, value > 0 ? std::min(value, 1.0) : 0);
    });
  }
  if (to_whole) {
    return EachLane([](In x) {
      return Narrow(x.formula.type, std::nearbyint(Widen(x.formula.source_type, x.a)));
    });
  }
  return EachLane([](In x) { return Narrow(x.formula.type, Widen(x.formula.source_type, x.a)); });
}

Compute ComputeOf(Opcode& opcode, Formula& formula) {
  const Text name = opcode.name;
  const bool to_whole = TakeRounding(opcode, formula);
  if (name == "setp") formula.relations = TakeRelations(opcode);
  formula.reads_carry = name == "addc" || name == "subc" || name == "madc";
  formula.writes_carry = opcode.Take("cc");
  if (name == "cvta") {  // The address spaces lie apart, so an address is the same in each.
    for (Text space : {"to", "global", "shared", "local", "param"}) opcode.Take(space);
  }
  if (name == "mov" || name == "cvta") return EachLane([](In x) { return x.a; });
  if (name == "selp") return EachLane([](In x) { return x.b ^ ((x.a ^ x.b) & -(x.c & 1)); });
  if (name == "cvt") return Conversion(opcode, formula, to_whole);
  if (formula.reads_carry || formula.writes_carry) return WithCarry(opcode);
  if (formula.type.IsInteger()) return OnIntegers(opcode);
  if (formula.type.bits == 16) return OnHalves(opcode);
  return formula.type.bits == 32 ? OnFloats<float>(opcode) : OnFloats<double>(opcode);
}

}  // namespace

Formula FormulaOf(Opcode opcode) {
  if (opcode.types.empty()) opcode.Refuse();
  Formula formula{.type = opcode.types.front(), .source_type = opcode.types.back()};
  formula.compute = ComputeOf(opcode, formula);
  opcode.Finish();
  return formula;
}

}  // namespace jaxacts::emulator
