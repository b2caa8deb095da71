// What a kernel of the softmax family reads and writes.
#pragma once

#include <cstdint>

#include "ops/divisor.h"

namespace jaxacts {

// Maps the number of a row to the offset of its first element in a broadcast array.
struct Broadcast {
  static constexpr int kMaxRank = 12;
  int rank = 0;
  Divisor sizes[kMaxRank];  // Innermost first.
  int64_t strides[kMaxRank] = {};
};

// Labels that the caller has taken out of the range of classes.
inline constexpr int32_t kIgnoredLabel = -1;

// A problem of the softmax family: x, dy and out are (outer, length, inner), and a row runs along
// the middle axis. The per-row arrays are (outer, inner), all but the labels in the arithmetic's
// type.
struct RowWork {
  const void* x = nullptr;  // Backward, this is the saved array.
  const void* dy = nullptr;
  void* out = nullptr;
  const uint8_t* where = nullptr;
  Broadcast where_rows;
  int64_t where_stride = 0;
  // Cross-entropy alone. Backward, `loss` holds the loss's cotangent and nothing here is written.
  const int32_t* labels = nullptr;
  void *loss = nullptr, *peak = nullptr, *total = nullptr;
  // Room for `scratch_size` values of the arithmetic's type per row.
  void* scratch = nullptr;
  int64_t outer = 0, length = 0, inner = 0, scratch_size = 0;
};

}  // namespace jaxacts
