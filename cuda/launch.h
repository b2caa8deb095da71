#pragma once

#include <runtime.h>

#include <cstdint>
#include <type_traits>

namespace jaxacts {

struct Blocks {
  int64_t x;
  int y = 1;
};

// Returns null, or what went wrong.
template <auto kKernel, bool kCooperative, class... Args>
const char* Launch(Blocks blocks, int threads, void* stream, Args... args) {
  static_assert(std::is_same_v<decltype(kKernel), void (*)(Args...)>);
  if (blocks.x > INT32_MAX) return "the array needs more than 2^31 - 1 thread blocks";
  const dim3 grid{unsigned(blocks.x), unsigned(blocks.y), 1};
  return Enqueue<kKernel, kCooperative>(grid, unsigned(threads), stream, args...);
}

}  // namespace jaxacts
