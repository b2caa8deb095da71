// What the launchers need of CUDA. emulator/runtime.h offers the same on the CPU.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <hardware.h>

#include <cstdint>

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

// One 16-byte access. Copying a struct instead would let the compiler split it.
JAXACTS_OP uint4 Load16(const void* address) { return *static_cast<const uint4*>(address); }
JAXACTS_OP void Store16(void* address, uint4 v) {
  asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};"
               :
               : "l"(__cvta_generic_to_global(address)), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w)
               : "memory");
}

// Swaps a struct of two numbers with the thread of the warp whose lane differs by `distance`.
template <class Pair>
JAXACTS_OP Pair ShuffleXor(Pair pair, int distance) {
  const auto [first, second] = pair;
  return {__shfl_xor_sync(~0u, first, distance), __shfl_xor_sync(~0u, second, distance)};
}

// kCooperative says that the threads of a block shuffle or synchronise, for the emulator's sake.
template <bool kCooperative, class... Args>
const char* Enqueue(void (*kernel)(Args...), unsigned blocks, unsigned threads, void* stream,
                    Args... args) {
  void* pointers[] = {&args...};
  const cudaError_t status =
      cudaLaunchKernel(reinterpret_cast<const void*>(kernel), blocks, threads, pointers, 0,
                       static_cast<cudaStream_t>(stream));
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

}  // namespace jaxacts
