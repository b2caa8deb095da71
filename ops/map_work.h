// What an elementwise kernel reads and writes. A handler fills it in, and a launcher consumes it.
#pragma once

#include <cstdint>

#include "ops/signature.h"

namespace jaxacts {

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
  const double* parameters = nullptr;  // The functor's, in the host's memory.
};

}  // namespace jaxacts
