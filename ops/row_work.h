// What a row kernel reads and writes. A handler fills it in, and a launcher consumes it.
#pragma once

#include <cstdint>

#include "ops/divisor.h"
#include "ops/signature.h"

namespace jaxacts {

inline constexpr int kMaxPerRowArrays = 6;

// An array with one number for each row: an int32 position in the row, or else a value in the
// arithmetic's type.
struct PerRowArray {
  const char* name = nullptr;
  bool is_position = false;
};

// The buffers of a row kernel besides x, `where` and the scratch, by name and in the call's order.
// A name that is null stands for a buffer that the kernel does not have.
struct RowSignature {
  Direction direction = Direction::kForward;
  Save save = Save::kInput;
  const char* second = nullptr;  // An operand of x's shape and dtype.
  PerRowArray operands[kMaxPerRowArrays] = {};
  const char* out = nullptr;  // A result of x's shape and dtype.
  PerRowArray results[kMaxPerRowArrays] = {};
};

// Maps the number of a row to the offset of its first element in a broadcast array.
struct Broadcast {
  static constexpr int kMaxRank = 12;
  int rank = 0;
  Divisor sizes[kMaxRank];  // Innermost first.
  int64_t strides[kMaxRank] = {};
};

// x, second and out are (outer, length, inner), and a row runs along the middle axis. The per-row
// arrays are (outer, inner). `out` may be the same buffer as x or second.
struct RowWork {
  const void* x = nullptr;  // Backward, this is the saved array.
  const void* second = nullptr;
  void* out = nullptr;
  const void* operands[kMaxPerRowArrays] = {};
  void* results[kMaxPerRowArrays] = {};
  const uint8_t* where = nullptr;
  Broadcast where_rows;
  int64_t where_stride = 0;
  // Room for `scratch_size` values of the arithmetic's type per row.
  void* scratch = nullptr;
  int64_t outer = 0, length = 0, inner = 0, scratch_size = 0;
  int unread = -1;  // The position of a per-row result that the kernel need not compute.
  const double* parameters = nullptr;  // The pass's, in the host's memory.
};

}  // namespace jaxacts
