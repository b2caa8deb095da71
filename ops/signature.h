// What a kernel reads and writes. The FFI handlers fill these in, and the launchers consume them.
#pragma once

#include <cstdint>

namespace jaxacts {

enum class Direction { kForward, kBackward };

// What the forward pass keeps. kMask is the output and one bit per element.
enum class Save { kInput, kOutput, kMask };

// A vector along the last axis that takes part in an elementwise kernel.
enum class Columns { kNone, kBias, kParameter };

struct MapSignature {
  Direction direction = Direction::kForward;
  Save save = Save::kInput;  // A forward kernel that writes no mask is listed under kInput.
  int arity = 1;             // 2 for gate and up.
  Columns columns = Columns::kNone;

  bool operator==(const MapSignature&) const = default;
};

template <MapSignature kSignature>
struct MapTraits {
  static constexpr int kArity = kSignature.arity;
  static constexpr bool kBackward = kSignature.direction == Direction::kBackward;
  static constexpr bool kMasked = kSignature.save == Save::kMask;
  static constexpr bool kHasColumns = kSignature.columns != Columns::kNone;
  static constexpr bool kReadsColumns =
      kHasColumns && (!kBackward || kSignature.save == Save::kInput);
  static constexpr bool kSums = kHasColumns && kBackward;
  static constexpr bool kFlat = kArity == 1 && !kHasColumns;
};

// An elementwise problem. y and dy are (groups, rows, width). x and dx have the same shape, but
// their rows lie `halves * width` apart. Without columns or halves, groups and rows are 1.
struct MapWork {
  const void* x[2] = {};  // Backward, these are the saved arrays.
  const void* dy = nullptr;
  void* y = nullptr;
  void* dx[2] = {};
  // Each run of `mask_run` elements starts a new byte, lowest bit first.
  uint8_t* mask = nullptr;
  // (groups, halves, width) and (groups, slots, halves, width), in the arithmetic's type. Each slot
  // receives the sums over an equal share of its group's rows.
  const void* columns = nullptr;
  void* sums = nullptr;
  int64_t groups = 1, rows = 1, width = 0, halves = 1, slots = 1, mask_run = 8;
  double parameters[2] = {};
};

// Divides by multiplying, since a GPU has no integer division (Granlund and Montgomery).
struct Divisor {
  int64_t value = 1;
  uint64_t multiplier = (uint64_t{1} << 63) + 1;
  int shift = 0;
};

Divisor MakeDivisor(int64_t value);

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
