#pragma once

#include <runtime.h>

#include <cstdint>

namespace jaxacts {

// Returns null, or what went wrong.
template <bool kCooperative = false, class... Args>
const char* Launch(void (*kernel)(Args...), int64_t blocks, int threads, void* stream,
                   Args... args) {
  if (blocks > INT32_MAX) return "the array needs more than 2^31 - 1 thread blocks";
  return Enqueue<kCooperative>(kernel, unsigned(blocks), unsigned(threads), stream, args...);
}

}  // namespace jaxacts
