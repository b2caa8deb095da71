// Index arithmetic that the CUDA and CPU launchers share.
#pragma once

#include <hardware.h>

#include "ops/row_work.h"

namespace jaxacts {

JAXACTS_SETUP int64_t Smaller(int64_t a, int64_t b) { return a < b ? a : b; }
JAXACTS_SETUP int Least(int a, int b) { return a < b ? a : b; }

struct Division {
  int64_t quotient, remainder;
};

// Exact for any dividend that is not negative.
JAXACTS_OP Division Divide(int64_t dividend, const Divisor& divisor) {
  const uint64_t high = (unsigned __int128)(uint64_t(dividend) << 1) * divisor.multiplier >> 64;
  const int64_t quotient = high >> divisor.shift;
  return {quotient, dividend - quotient * divisor.value};
}

JAXACTS_OP int64_t BroadcastOffset(const Broadcast& broadcast, int64_t row) {
  int64_t offset = 0;
#pragma unroll 1
  for (int axis = 0; axis < broadcast.rank; ++axis) {
    const Division division = Divide(row, broadcast.sizes[axis]);
    offset += division.remainder * broadcast.strides[axis];
    row = division.quotient;
  }
  return offset;
}

JAXACTS_OP bool IsAdmitted(const RowWork& work, int64_t row, int64_t position) {
  return work.where == nullptr ||
         work.where[BroadcastOffset(work.where_rows, row) + position * work.where_stride];
}

}  // namespace jaxacts
