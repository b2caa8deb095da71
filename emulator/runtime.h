// cuda/device/runtime.h on the CPU: the CUDA types and keywords, and launches that run at once.
#pragma once

#include <hardware.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <typeinfo>

#include "emulator/recording.h"
#include "emulator/threads.h"
#include "ops/half_bits.h"

#define __global__
#define __grid_constant__
#define __launch_bounds__(...)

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

inline void __syncthreads() { jaxacts::emulator::WaitAtBarrier(); }

namespace jaxacts {

template <class S>
float WidenHalf(uint32_t word, int half, S) {
  return float(BitCast<S>(uint16_t(word >> 16 * half)));
}

template <class S>
uint32_t NarrowPair(float low, float high, S) {
  return S(low).bits | uint32_t(S(high).bits) << 16;
}

template <class S>
uint32_t MaxOfPairs(uint32_t a, uint32_t b, S) {
  const auto larger = [&](int half) {
    const float left = WidenHalf(a, half, S()), right = WidenHalf(b, half, S());
    return left > right || right != right ? left : right;
  };
  return NarrowPair(larger(0), larger(1), S());
}

inline uint32_t JoinHalves(uint32_t low, uint32_t high, int half) {
  return (low >> 16 * half & 0xffff) | high >> 16 * half << 16;
}

inline uint32_t SpreadSigns(uint32_t bytes, int half) {
  bytes >>= 16 * half;
  return (bytes & 0x80 ? 0xffff : 0) | (bytes & 0x8000 ? 0xffff0000 : 0);
}

inline uint32_t MaxAsFloats(uint32_t word, uint32_t other) {
  return BitCast<float>(other) > BitCast<float>(word) ? other : word;
}

inline void PinLoads(int) {}
inline void KeepBranch() {}

inline uintptr_t AddProduct(uintptr_t address, uint32_t a, uint32_t b) {
  return address + uintptr_t(a) * b;
}

// A GPU faults on a misaligned access, and so does this.
inline void RequireAligned(const void* address, size_t size) {
  if (reinterpret_cast<uintptr_t>(address) % size == 0) return;
  std::fprintf(stderr, "jaxacts emulator: misaligned %zu-byte access at %p\n", size, address);
  std::abort();
}

template <int kBytes, class Word>
void LoadWord(Word& word, const void* address) {
  RequireAligned(address, kBytes);
  word = {};
  std::memcpy(&word, address, kBytes);
}

template <int kBytes, class Word>
void StoreWord(void* address, Word word) {
  RequireAligned(address, kBytes);
  std::memcpy(address, &word, kBytes);
}

inline uint4 Load16(const void* address) {
  uint4 value;
  LoadWord<16>(value, address);
  return value;
}

inline void Store16(void* address, uint4 value) { StoreWord<16>(address, value); }

template <class Value>
Value ShuffleXor(Value value, int distance) {
  static_assert(sizeof(Value) <= emulator::kMailboxBytes);
  emulator::Exchange(&value, sizeof(value), threadIdx.x ^ distance);
  return value;
}

template <class Shared>
Shared& SharedMemory() {
  return *static_cast<Shared*>(emulator::SharedBytes(sizeof(Shared)));
}

template <auto kKernel>
struct KernelName {};

template <auto kKernel, bool kCooperative, class... Args>
const char* Enqueue(dim3 blocks, unsigned threads, void*, Args... args) {
  if (emulator::Record({typeid(KernelName<kKernel>).name(), blocks, threads},
                       {{&args, sizeof(Args), alignof(Args)}...})) {
    return nullptr;
  }
  const auto body = [&] { kKernel(args...); };
  const auto call = [](const void* erased) { (*static_cast<decltype(&body)>(erased))(); };
  return emulator::RunGrid(blocks, threads, kCooperative, call, &body);
}

}  // namespace jaxacts
