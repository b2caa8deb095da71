// The instructions with which the kernels move, convert and exchange their values.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <hardware.h>

#include <cstdint>
#include <cstring>
#include <type_traits>

namespace jaxacts {

// Two 16-bit values in one word, the first in its low half.
JAXACTS_OP float WidenHalf(uint32_t word, int half, __nv_bfloat16) {
  return __uint_as_float(half ? word & 0xffff0000u : word << 16);
}

JAXACTS_OP float WidenHalf(uint32_t word, int half, __half) {
  const __half2 pair = reinterpret_cast<const __half2&>(word);
  return half ? __high2float(pair) : __low2float(pair);
}

JAXACTS_OP uint32_t NarrowPair(float low, float high, __nv_bfloat16) {
  const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
  return reinterpret_cast<const uint32_t&>(pair);
}

JAXACTS_OP uint32_t NarrowPair(float low, float high, __half) {
  const __half2 pair = __floats2half2_rn(low, high);
  return reinterpret_cast<const uint32_t&>(pair);
}

#if __CUDA_ARCH__ >= 800
inline constexpr bool kHasMaxOfPairs = true;
#else
inline constexpr bool kHasMaxOfPairs = false;
#endif

// The larger in each half. A NaN counts as missing.
template <class S>
JAXACTS_OP uint32_t MaxOfPairs(uint32_t a, uint32_t b, S) {
  if constexpr (std::is_same_v<S, __half>) {
    asm("max.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  } else {
    asm("max.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  }
  return a;
}

// The same half of each of two words, that of `low` in the low half.
JAXACTS_OP uint32_t JoinHalves(uint32_t low, uint32_t high, int half) {
  return __byte_perm(low, high, half ? 0x7632 : 0x5410);
}

// Fills each half of a word with the top bit of one byte in a half of `bytes`.
JAXACTS_OP uint32_t SpreadSigns(uint32_t bytes, int half) {
  asm("prmt.b32 %0, %0, 0, %1;" : "+r"(bytes) : "r"(half ? 0xbbaa : 0x9988));
  return bytes;
}

// `other` if it is the larger float, and so never if it is a NaN of any kind.
JAXACTS_OP uint32_t MaxAsFloats(uint32_t word, uint32_t other) {
  return __float_as_uint(fmaxf(__uint_as_float(word), __uint_as_float(other)));
}

// Gives 0 for a count of 64 or more, which C++ leaves undefined.
JAXACTS_OP uint64_t ShiftLeft(uint64_t bits, uint32_t count) {
  asm("shl.b64 %0, %0, %1;" : "+l"(bits) : "r"(count));
  return bits;
}

// address + a b, in one instruction. ptxas turns a run of the same in C++, or of mad.wide, into
// twice as many additions.
JAXACTS_OP uintptr_t AddProduct(uintptr_t address, uint32_t a, uint32_t b) {
  asm("{ .reg .b32 low, high; mov.b64 {low, high}, %0;"
      "  mad.lo.cc.u32 low, %1, %2, low; madc.hi.u32 high, %1, %2, high;"
      "  mov.b64 %0, {low, high}; }"
      : "+l"(address)
      : "r"(a), "r"(b));
  return address;
}

// These accesses say that they are to global memory, which the compiler cannot tell of an address
// from AddProduct. One or two bytes go to and from the low end of a 32-bit word.
template <int kBytes, class Word>
JAXACTS_OP void LoadWord(Word& word, const void* address) {
  if constexpr (kBytes == 1) {
    asm volatile("ld.global.u8 %0, [%1];" : "=r"(word) : "l"(address));
  } else if constexpr (kBytes == 2) {
    asm volatile("ld.global.u16 %0, [%1];" : "=r"(word) : "l"(address));
  } else if constexpr (kBytes == 4) {
    asm volatile("ld.global.b32 %0, [%1];"
                 : "=r"(reinterpret_cast<uint32_t&>(word))
                 : "l"(address));
  } else {
    asm volatile("ld.global.b64 %0, [%1];"
                 : "=l"(reinterpret_cast<uint64_t&>(word))
                 : "l"(address));
  }
}

template <int kBytes, class Word>
JAXACTS_OP void StoreWord(void* address, Word word) {
  if constexpr (kBytes == 2) {
    asm volatile("st.global.u16 [%0], %1;" ::"l"(address), "r"(word));
  } else if constexpr (kBytes == 4) {
    asm volatile("st.global.b32 [%0], %1;" ::"l"(address), "r"(reinterpret_cast<uint32_t&>(word)));
  } else {
    asm volatile("st.global.b64 [%0], %1;" ::"l"(address), "l"(reinterpret_cast<uint64_t&>(word)));
  }
}

JAXACTS_OP uint4 Load16(const void* address) {
  uint4 v;
  asm volatile("ld.global.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "l"(address));
  return v;
}

JAXACTS_OP void Store16(void* address, uint4 v) {
  asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};"
               :
               : "l"(address), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w)
               : "memory");
}

// Keeps the loads above from sinking into the arithmetic below. ptxas moves them past branches and
// warp barriers, but nothing past a profiler's event. This one never fires, which ptxas cannot know
// if `positive` is a kernel's parameter.
JAXACTS_OP void PinLoads(int positive) {
  asm volatile("{ .reg .pred never; setp.lt.s32 never, %0, 0; @never pmevent 0; }" ::"r"(positive));
}

// Keeps a rare branch from being turned into selections that every thread executes.
JAXACTS_OP void KeepBranch() { asm volatile(""); }

// Swaps a value with the thread of the warp whose lane differs by `distance`. The whole warp must
// call it.
template <class Value>
JAXACTS_OP Value ShuffleXor(Value value, int distance) {
  uint32_t words[sizeof(Value) / 4];
  memcpy(words, &value, sizeof(value));
#pragma unroll
  for (uint32_t& word : words) word = __shfl_xor_sync(~0u, word, distance);
  memcpy(&value, words, sizeof(value));
  return value;
}

// The block's shared memory, which nothing has initialised. A kernel has one such struct.
template <class Shared>
JAXACTS_OP Shared& SharedMemory() {
  alignas(16) __shared__ char bytes[sizeof(Shared)];
  return *reinterpret_cast<Shared*>(bytes);
}

}  // namespace jaxacts
