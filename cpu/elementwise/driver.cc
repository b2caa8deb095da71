#include "cpu/elementwise/driver.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <type_traits>

#include "cpu/parallel.h"
#include "cpu/streaming.h"
#include "ops/indexing.h"

namespace jaxacts {
namespace {

// Of a MapWork or a Span.
const void* Result(const auto& arrays, int index) {
  return arrays.dy ? arrays.dx[index] : index == 0 ? arrays.y : arrays.kept;
}

// Rows are joined up to this length.
constexpr int64_t kJoinedElements = 1024;

// How many rows to map as one: if possible, a whole number of steps.
int64_t RowsToJoin(const MapWork& work) {
  if (work.halves > 1 || work.mask_run % 8 != 0 || work.rows == 1) return 1;
  const int64_t most = kJoinedElements / work.width;
  const int64_t unit = kSpanStep / std::gcd(work.width, kSpanStep);
  return most < unit ? most : most / unit * unit;
}

class Driver {
 public:
  Driver(const SpanKernel& kernel, const MapWork& work)
      : kernel_(kernel),
        work_(work),
        size_(kernel.element_bytes),
        wide_size_(size_ == 8 ? 8 : 4),
        repeats_(RowsToJoin(work)) {
    const int64_t bytes = work.groups * work.rows * work.width * size_;
    for (int r = 0; r < 2; ++r) {
      streams_[r] = IsWorthStreaming(Result(work, r), bytes, {work.x[0], work.x[1], work.dy});
    }
    streams_[1] &= !streams_[0] || StreamsTwoAtOnce();
  }

  // Maps columns [begin, end) of rows [first, last) of one group, which sum into `slot`.
  void Tile(int64_t group, int64_t slot, int64_t first, int64_t last, int64_t begin,
            int64_t end) const {
    if (work_.sums[0]) {
      for (void* sums : At(group, slot, 0, begin).sums) {
        if (sums) std::memset(sums, 0, (end - begin) * wide_size_);
      }
    }
    if (repeats_ > 1) {
      wide_size_ == 4 ? JoinedRows<float>(group, slot, first, last)
                      : JoinedRows<double>(group, slot, first, last);
    } else {
      const int64_t run = work_.mask_run % 8 ? work_.mask_run : work_.width;
      for (int64_t row = first; row < last; ++row) {
        for (int64_t column = begin; column < end;) {
          const int64_t length = Smaller(end - column, run - column % run);
          Run(At(group, slot, row, column), length);
          column += length;
        }
      }
    }
    if (streams_[0] || streams_[1]) EndStreaming();
  }

 private:
  // Maps several short rows as one, with their columns repeated.
  template <class Number>
  void JoinedRows(int64_t group, int64_t slot, int64_t first, int64_t last) const {
    const int64_t width = work_.width, joined = Smaller(repeats_, last - first) * width;
    const Span home = At(group, slot, 0, 0);
    alignas(kLineBytes) Number columns[2][kJoinedElements], sums[2][kJoinedElements];
    for (int h = 0; h < 2; ++h) {
      for (int64_t at = 0; at < joined; at += width) {
        if (home.columns[h]) std::memcpy(columns[h] + at, home.columns[h], width * sizeof(Number));
        if (home.sums[h]) std::fill_n(sums[h] + at, width, 0);
      }
    }
    for (int64_t row = first; row < last; row += repeats_) {
      Span span = At(group, slot, row, 0);
      for (int h = 0; h < 2; ++h) {
        if (span.columns[h]) span.columns[h] = columns[h];
        if (span.sums[h]) span.sums[h] = sums[h];
      }
      Run(span, Smaller(repeats_, last - row) * width);
    }
    for (int h = 0; h < 2 && home.sums[h]; ++h) {
      Number* totals = static_cast<Number*>(home.sums[h]);
      for (int64_t at = 0; at < joined; at += width) {
        for (int64_t i = 0; i < width; ++i) totals[i] += sums[h][at + i];
      }
    }
  }

  void Run(const Span& span, int64_t length) const {
    const int64_t whole = length / kSpanStep * kSpanStep;
    if (whole > 0) kernel_.run(kernel_.pass, span, whole);
    if (whole < length)
      Tail(After(span, whole, size_, kernel_.signature.mask_bits), length - whole);
  }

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
    for (int r = 0; r < 2; ++r) span.streams[r] = streams_[r] && StartsLine(Result(span, r));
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
    padded.streams[0] = padded.streams[1] = false;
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
  int64_t size_, wide_size_, repeats_;
  bool streams_[2];
};

}  // namespace

Span After(Span span, int64_t elements, int element_bytes, int mask_bits) {
  const int wide_bytes = std::max(element_bytes, 4);
  for (int h = 0; h < 2; ++h) {
    span.x[h] = Advance(span.x[h], elements * element_bytes);
    span.dx[h] = Advance(span.dx[h], elements * element_bytes);
    span.columns[h] = Advance(span.columns[h], elements * wide_bytes);
    span.sums[h] = Advance(span.sums[h], elements * wide_bytes);
  }
  span.dy = Advance(span.dy, elements * element_bytes);
  span.y = Advance(span.y, elements * element_bytes);
  span.kept = Advance(span.kept, elements * element_bytes);
  span.mask = Advance(span.mask, elements / 8 * mask_bits);
  return span;
}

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
