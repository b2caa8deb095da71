// A vector of floats as wide as the instruction set that this file is compiled for.
#pragma once

#include <cstdint>

#ifdef __SSE2__
#include <immintrin.h>
#endif

#if defined(__AVX512F__)
#define JAXACTS_LANES 16
#define JAXACTS_X86(name) _mm512_##name
#elif defined(__AVX2__)
#define JAXACTS_LANES 8
#define JAXACTS_X86(name) _mm256_##name
#elif defined(__SSE2__)
#define JAXACTS_LANES 4
#define JAXACTS_X86(name) _mm_##name
#else
#define JAXACTS_LANES 4
#endif

namespace jaxacts {

// Unnamed, so that each instruction set gets its own instance of every template that uses them.
namespace {

using Floats = float __attribute__((vector_size(4 * JAXACTS_LANES)));
using Ints = int32_t __attribute__((vector_size(4 * JAXACTS_LANES)));
using Words = uint32_t __attribute__((vector_size(4 * JAXACTS_LANES)));
using Halves = uint16_t __attribute__((vector_size(2 * JAXACTS_LANES)));

struct Vector {
  Floats lanes;
  Vector() = default;
  JAXACTS_OP Vector(Floats lanes) : lanes(lanes) {}
  JAXACTS_OP explicit Vector(double value) : lanes(float(value) - Floats{}) {}
};

// All bits set where true.
struct Truths {
  Ints lanes;
};

struct Positions {
  Ints lanes;
};

JAXACTS_OP Positions PositionLike(Vector, int32_t position) { return {position + Ints{}}; }
JAXACTS_OP Truths operator==(Positions a, Positions b) { return {a.lanes == b.lanes}; }

JAXACTS_OP Vector operator-(Vector a) { return -a.lanes; }
JAXACTS_OP Vector operator+(Vector a, Vector b) { return a.lanes + b.lanes; }
JAXACTS_OP Vector operator-(Vector a, Vector b) { return a.lanes - b.lanes; }
JAXACTS_OP Vector operator*(Vector a, Vector b) { return a.lanes * b.lanes; }
JAXACTS_OP Vector operator/(Vector a, Vector b) { return a.lanes / b.lanes; }
JAXACTS_OP Truths operator<(Vector a, Vector b) { return {a.lanes < b.lanes}; }
JAXACTS_OP Truths operator>(Vector a, Vector b) { return {a.lanes > b.lanes}; }
JAXACTS_OP Truths operator<=(Vector a, Vector b) { return {a.lanes <= b.lanes}; }
JAXACTS_OP Truths operator>=(Vector a, Vector b) { return {a.lanes >= b.lanes}; }
JAXACTS_OP Truths operator==(Vector a, Vector b) { return {a.lanes == b.lanes}; }
JAXACTS_OP Truths operator!=(Vector a, Vector b) { return {a.lanes != b.lanes}; }
JAXACTS_OP Truths operator&&(Truths a, Truths b) { return {a.lanes & b.lanes}; }
JAXACTS_OP Truths operator||(Truths a, Truths b) { return {a.lanes | b.lanes}; }
JAXACTS_OP Truths operator!(Truths a) { return {~a.lanes}; }

JAXACTS_OP Vector Select(Truths condition, Vector if_true, Vector if_false) {
#if JAXACTS_LANES == 8
  return _mm256_blendv_ps(if_false.lanes, if_true.lanes, Floats(condition.lanes));
#else
  return condition.lanes != 0 ? if_true.lanes : if_false.lanes;
#endif
}

JAXACTS_OP Vector MaxOrNan(Vector x, Vector bound) {
#ifdef JAXACTS_X86
  return JAXACTS_X86(max_ps)(bound.lanes, x.lanes);
#else
  return Select(x < bound, bound, x);
#endif
}

JAXACTS_OP Vector MinOrNan(Vector x, Vector bound) {
#ifdef JAXACTS_X86
  return JAXACTS_X86(min_ps)(bound.lanes, x.lanes);
#else
  return Select(x > bound, bound, x);
#endif
}

JAXACTS_OP Vector Max(Vector x, Vector bound) { return MaxOrNan(x, bound); }
JAXACTS_OP Vector Min(Vector x, Vector bound) { return MinOrNan(x, bound); }
JAXACTS_OP Vector Fma(Vector a, Vector b, Vector c) { return a * b + c; }  // Fused where possible.
JAXACTS_OP Vector Magnitude(Vector x) { return Floats(Words(x.lanes) & 0x7fffffff); }
JAXACTS_OP Truths SignBit(Vector x) { return {Ints(x.lanes) >> 31}; }

JAXACTS_OP Vector CopySign(Vector magnitude, Vector sign) {
  return Floats(Words(Magnitude(magnitude).lanes) | (Words(sign.lanes) & 0x80000000));
}

// Adding 2^23 pushes the fraction out of a float.
JAXACTS_OP Vector RoundToEven(Vector x) {
  const Vector size = Magnitude(x), whole(0x1p23);
  return Select(size < whole, CopySign((size + whole) - whole, x), x);
}

JAXACTS_OP Vector RoundDown(Vector x) {
#if JAXACTS_LANES > 4
  return JAXACTS_X86(floor_ps)(x.lanes);
#else
  const Vector nearest = RoundToEven(x);
  return Select(nearest > x, nearest - Vector(1), nearest);
#endif
}

JAXACTS_OP Vector RoundUp(Vector x) { return -RoundDown(-x); }

JAXACTS_OP Vector ExactSqrt(Vector x) {
#ifdef JAXACTS_X86
  return JAXACTS_X86(sqrt_ps)(x.lanes);
#else
  for (int i = 0; i < JAXACTS_LANES; ++i) x.lanes[i] = __builtin_sqrtf(x.lanes[i]);
  return x;
#endif
}

}  // namespace
}  // namespace jaxacts
