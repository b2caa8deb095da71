#include "cpu/map_driver.h"

#include <cstring>
#include <type_traits>

#include "cpu/parallel.h"
#include "ops/indexing.h"

namespace jaxacts {
namespace {

template <class Pointer>
Pointer* Advance(Pointer* pointer, int64_t bytes) {
  return pointer ? reinterpret_cast<Pointer*>(reinterpret_cast<uintptr_t>(pointer) + bytes)
                 : nullptr;
}

class Driver {
 public:
  Driver(const SpanKernel& kernel, const MapWork& work)
      : kernel_(kernel), work_(work), size_(kernel.element_bytes), wide_size_(size_ == 8 ? 8 : 4) {}

  // Maps columns [begin, end) of rows [first, last) of one group, which sum into `slot`.
  void Tile(int64_t group, int64_t slot, int64_t first, int64_t last, int64_t begin,
            int64_t end) const {
    if (work_.sums[0]) {
      for (void* sums : At(group, slot, 0, begin).sums) {
        if (sums) std::memset(sums, 0, (end - begin) * wide_size_);
      }
    }
    const int64_t run = work_.mask_run % 8 ? work_.mask_run : work_.width;
    for (int64_t row = first; row < last; ++row) {
      for (int64_t column = begin; column < end;) {
        const int64_t length = Smaller(end - column, run - column % run);
        const int64_t whole = length / kSpanStep * kSpanStep;
        if (whole > 0) kernel_.run(kernel_.pass, At(group, slot, row, column), whole);
        if (whole < length) Tail(At(group, slot, row, column + whole), length - whole);
        column += length;
      }
    }
  }

 private:
  Span At(int64_t group, int64_t slot, int64_t row, int64_t column) const {
    const int64_t pitch = work_.halves * work_.width;
    row += group * work_.rows;
    const int64_t x = (row * pitch + column) * size_, y = (row * work_.width + column) * size_;
    Span span{};
    span.dy = Advance(work_.dy, y);
    span.y = Advance(work_.y, y);
    span.kept = Advance(work_.kept, y);
    const bool from_output = work_.dy && kernel_.signature.save != Save::kInput;
    for (int h = 0; h < 2; ++h) {
      span.x[h] = Advance(work_.x[h], from_output ? y : x);
      span.dx[h] = Advance(work_.dx[h], x);
      span.columns[h] = Advance(work_.columns[h], (group * pitch + column) * wide_size_);
      span.sums[h] =
          Advance(work_.sums[h], ((group * work_.slots + slot) * pitch + column) * wide_size_);
    }
    if (work_.mask) {
      const int64_t run = work_.mask_run, run_index = (row * work_.width + column) / run;
      span.mask = work_.mask +
                  (run_index * CeilDiv(run, 8) + column % run / 8) * kernel_.signature.mask_bits;
    }
    return span;
  }

  // Runs the last few elements through padded copies, so that they get the same bits as any other.
  void Tail(const Span& span, int64_t length) const {
    Span padded = span;
    alignas(64) char room[sizeof(Span) / sizeof(void*)][kSpanStep * sizeof(double)];
    int used = 0;
    const auto stand_in = [&](auto*& pointer, int64_t bytes, bool read) {
      if (pointer == nullptr) return;
      char* copy = room[used++];
      std::memset(copy, 0, sizeof(room[0]));
      if (read) std::memcpy(copy, pointer, bytes);
      pointer = reinterpret_cast<std::remove_reference_t<decltype(pointer)>>(copy);
    };
    const auto copy_back = [](void* to, const void* from, int64_t bytes) {
      if (to != nullptr) std::memcpy(to, from, bytes);
    };
    const bool backward = span.dy != nullptr;
    const int64_t bytes = length * size_, wide_bytes = length * wide_size_,
                  mask_bytes = CeilDiv(length, 8) * kernel_.signature.mask_bits;
    for (int h = 0; h < 2; ++h) {
      stand_in(padded.x[h], bytes, true);
      stand_in(padded.columns[h], wide_bytes, true);
      stand_in(padded.sums[h], wide_bytes, true);
      stand_in(padded.dx[h], bytes, false);
    }
    stand_in(padded.dy, bytes, true);
    stand_in(padded.y, bytes, false);
    stand_in(padded.kept, bytes, false);
    stand_in(padded.mask, mask_bytes, backward);
    kernel_.run(kernel_.pass, padded, kSpanStep);
    for (int h = 0; h < 2; ++h) {
      copy_back(span.sums[h], padded.sums[h], wide_bytes);
      copy_back(span.dx[h], padded.dx[h], bytes);
    }
    copy_back(span.y, padded.y, bytes);
    copy_back(span.kept, padded.kept, bytes);
    if (span.mask && !backward) {
      for (int64_t i = length / 8 * kernel_.signature.mask_bits; i < mask_bytes; ++i) {
        padded.mask[i] &= (1 << length % 8) - 1;
      }
      copy_back(span.mask, padded.mask, mask_bytes);
    }
  }

  const SpanKernel& kernel_;
  const MapWork& work_;
  int64_t size_, wide_size_;
};

}  // namespace

void DriveMap(const SpanKernel& kernel, const MapWork& work, void* pool) {
  // A task's columns start on a byte of the mask.
  const int64_t unit = work.mask_run % 8 ? work.mask_run : kSpanStep;
  const int64_t columns = CeilDiv(Smaller(work.width, kTaskElements), unit) * unit;
  const int64_t across = CeilDiv(work.width, columns);
  const int64_t down =
      work.sums[0] ? work.slots : CeilDiv(work.rows, CeilDiv(kTaskElements, columns));
  const int64_t rows = CeilDiv(work.rows, down);
  const Driver driver(kernel, work);
  ParallelFor(
      pool, work.groups * down * across, work.groups * work.rows * work.width, [&](int64_t task) {
        const int64_t begin = task % across * columns, slot = task / across % down;
        driver.Tile(task / across / down, slot, slot * rows, Smaller((slot + 1) * rows, work.rows),
                    begin, Smaller(begin + columns, work.width));
      });
}

}  // namespace jaxacts
