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
  int mask_bits = 1;  // For each element, if there is a mask. The function decides, not the call.

  bool operator==(const MapSignature&) const = default;
};

template <MapSignature kSignature>
struct MapTraits {
  static constexpr int kArity = kSignature.arity;
  static constexpr bool kBackward = kSignature.direction == Direction::kBackward;
  static constexpr bool kMasked = kSignature.save == Save::kMask;
  static constexpr bool kHasColumns = kSignature.columns != Columns::kNone;
  // Backward, y has taken the place of the last input.
  static constexpr bool kFromOutput = kBackward && kSignature.save != Save::kInput;
  static constexpr int kColumnsRead = kHasColumns ? kArity - kFromOutput : 0;
  // Forward, the input that y does not replace is kept. It is changed where the first bit is set.
  static constexpr bool kKeeps = !kBackward && kMasked && kArity > 1;
  static constexpr int kMaskBits = kMasked ? kSignature.mask_bits : 0;
  static constexpr bool kSums = kHasColumns && kBackward;
  static constexpr bool kFlat = kArity == 1 && !kHasColumns;
};

// An elementwise problem. y, kept and dy are (groups, rows, width). x and dx have the same shape,
// but their rows lie `halves * width` apart. Without columns or halves, groups and rows are 1.
// A result may have the buffer of any operand whose rows lie as far apart as its own.
struct MapWork {
  const void* x[2] = {};  // Backward from the output, these are kept and y, or y alone.
  const void* dy = nullptr;
  void* y = nullptr;
  void* kept = nullptr;
  void* dx[2] = {};
  // Each run of `mask_run` elements starts a new byte, lowest bit first. With two bits for each
  // element, a byte of first bits and a byte of second bits take turns.
  uint8_t* mask = nullptr;
  // (groups, width) and (groups, slots, width) in the arithmetic's type, with rows as far apart as
  // x's. Each slot receives the sums over an equal share of its group's rows.
  const void* columns[2] = {};
  void* sums[2] = {};
  int64_t groups = 1, rows = 1, width = 0, halves = 1, slots = 1, mask_run = 8;
  const double* parameters = nullptr;  // The functor's, in the host's memory.
};

}  // namespace jaxacts
