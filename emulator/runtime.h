// cuda/device/runtime.h on the CPU: the CUDA types and keywords, and launches that run at once.
#pragma once

#include <hardware.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "emulator/threads.h"
#include "ops/half_bits.h"

#define __global__
#define __grid_constant__
#define __launch_bounds__(threads)
#define __shared__ static thread_local

struct uint4 {
  unsigned x, y, z, w;
};

struct __nv_bfloat16 {
  uint16_t bits;
  __nv_bfloat16() = default;
  explicit __nv_bfloat16(float x) : bits(jaxacts::NarrowToBfloat16<float, uint32_t>(x)) {}
  explicit operator float() const { return jaxacts::WidenBfloat16<float, uint32_t>(bits); }
};

struct __half {
  uint16_t bits;
  __half() = default;
  explicit __half(float x) : bits(jaxacts::NarrowToFloat16<float, uint32_t>(x)) {}
  explicit operator float() const { return jaxacts::WidenFloat16<float, uint32_t>(bits); }
};

inline void __syncthreads() { jaxacts::emulator::Yield(); }

namespace jaxacts {

template <class S>
float WidenHalf(uint32_t word, int half, S) {
  return float(BitCast<S>(uint16_t(word >> 16 * half)));
}

template <class S>
uint32_t NarrowPair(float low, float high, S) {
  return S(low).bits | uint32_t(S(high).bits) << 16;
}

// A GPU faults on a misaligned vector, and so does this.
inline void RequireAligned(const void* address) {
  if (reinterpret_cast<uintptr_t>(address) % 16 == 0) return;
  std::fprintf(stderr, "jaxacts emulator: misaligned 16-byte access at %p\n", address);
  std::abort();
}

inline uint4 Load16(const void* address) {
  RequireAligned(address);
  uint4 value;
  std::memcpy(&value, address, 16);
  return value;
}

inline void Store16(void* address, uint4 value) {
  RequireAligned(address);
  std::memcpy(address, &value, 16);
}

template <class Pair>
Pair ShuffleXor(Pair pair, int distance) {
  static_assert(sizeof(Pair) <= emulator::kMailboxBytes);
  emulator::Exchange(&pair, sizeof(pair), threadIdx.x ^ distance);
  return pair;
}

template <bool kCooperative, class... Args>
const char* Enqueue(void (*kernel)(Args...), unsigned blocks, unsigned threads, void*,
                    Args... args) {
  const auto body = [&] { kernel(args...); };
  const auto call = [](const void* erased) { (*static_cast<decltype(&body)>(erased))(); };
  return emulator::RunGrid(blocks, threads, kCooperative, call, &body);
}

}  // namespace jaxacts
