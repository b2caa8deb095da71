// Hints to the caches: which results to write past them, and which inputs to fetch early.
#pragma once

#include <hardware.h>

#include <cstdint>
#include <initializer_list>

namespace jaxacts {

inline constexpr int kLineBytes = 64;
inline constexpr int64_t kStreamedBytes = 16 << 20;

// An ordinary store first reads its line from memory. For a result that the caches cannot keep
// until its reader comes, that is a third of a forward pass's traffic, and buys nothing. But a
// result that takes an operand's buffer finds its lines in the cache already.
JAXACTS_OP bool IsWorthStreaming(const void* result, int64_t bytes,
                                 std::initializer_list<const void*> operands) {
  for (const void* operand : operands) {
    if (operand == result) return false;
  }
  return bytes >= kStreamedBytes;
}

// Large arrays usually start at the same offset in a page. Zen 3 takes more than twice as long to
// stream two such results as to stream one and store the other, while Zen 5 gains a sixth.
JAXACTS_OP bool StreamsTwoAtOnce() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx512f");
#else
  return false;
#endif
}

JAXACTS_OP bool StartsLine(const void* address) { return uintptr_t(address) % kLineBytes == 0; }

inline constexpr int kIntoFirstLevel = 3, kIntoSecondLevel = 2;

// The address may lie past the array's end.
template <int kLocality = kIntoFirstLevel>
JAXACTS_OP void Prefetch(const void* array, int64_t bytes) {
  __builtin_prefetch(reinterpret_cast<const void*>(uintptr_t(array) + bytes), 0, kLocality);
}

// Before another thread may read what this one has streamed.
JAXACTS_OP void EndStreaming() {
#ifdef __x86_64__
  __builtin_ia32_sfence();
#endif
}

}  // namespace jaxacts
