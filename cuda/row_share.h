// The part of a softmax row that one thread keeps in registers between its steps.
#pragma once

#include "cuda/pack.h"
#include "cuda/row_grid.h"
#include "ops/indexing.h"
#include "ops/row_pass.h"

namespace jaxacts {

// Rows along the last axis move as 16-byte packs. The elements before a row's first aligned address
// and after its last move singly, so an odd length costs almost nothing.
template <class S>
struct Contiguous {
  // A block of 1024 threads has 64 registers each. Seven packs hold 57,344 16-bit logits.
  static constexpr int kPack = kPerVector<S>, kHeldPacks = 7;
};

// Other rows move one element at a time, with neighbouring threads on neighbouring rows. So do
// the rows of a misaligned array.
template <class S>
struct Strided {
  static constexpr int kPack = 1, kHeldPacks = sizeof(S) == 8 ? 8 : 16;
};

template <class Pass, class Layout>
inline constexpr int kRowSteps = Layout::kHeldPacks / (Pass::kReadsDy ? 2 : 1);

// The offset of a row's first element.
JAXACTS_OP int64_t RowStart(const RowWork& work, const RowGrid& grid, int64_t row) {
  const auto [outer, inner] = Divide(row, grid.inner);
  return outer * work.length * work.inner + inner;
}

// Up to kSteps packs of N elements, evenly spaced along a row.
template <class Pass, class S, int N, int kSteps>
class HeldPacks {
  using T = Real<S>;
  static constexpr unsigned kAll = (1u << N) - 1;

 public:
  // The first pack is at `position` in the row that begins at offset `start`.
  JAXACTS_OP void Load(const RowWork& work, int64_t start, int64_t position, int spacing,
                       int count) {
    const int64_t stride = N > 1 ? 1 : work.inner;
    position_ = position;
    offset_ = start + position * stride;
    pitch_ = spacing * stride;
    spacing_ = spacing;
    count_ = count;
    EachStep([&](int k) {
      x_[k].Load(static_cast<const S*>(work.x) + offset_ + k * pitch_);
      if constexpr (Pass::kReadsDy)
        dy_[k].Load(static_cast<const S*>(work.dy) + offset_ + k * pitch_);
    });
  }

  // `where` points at the row's first flag.
  JAXACTS_OP void Exclude(const uint8_t* where, int64_t stride) {
    where += position_ * stride;
#pragma unroll 1
    for (int k = 0; k < count_; ++k, where += spacing_ * stride) {
      excluded_ |= Bits(Kept(where, stride) ^ kAll) << k * N;
    }
    EachStep([&](int k) {
      if (Excluded(k) == 0) return;
      x_[k].Replace(Excluded(k), T(Pass::kExcluded));
      if constexpr (Pass::kReadsDy) dy_[k].Replace(Excluded(k), T(0));
    });
  }

  JAXACTS_OP Peak<T> FindPeak(Peak<T> peak) const {
    EachStep([&](int k) {
#pragma unroll
      for (int i = 0; i < N; ++i) peak = Raise<Pass>(peak, x_[k][i], Dy(k, i));
    });
    return peak;
  }

  JAXACTS_OP Sums<T> Accumulate(Peak<T> peak) const {
    Sums<T> sums{};
    EachStep([&](int k) {
      Sums<T> of_pack = Pass::Accumulate(Pass::Weight(x_[k][0], peak.x), Dy(k, 0), peak);
#pragma unroll
      for (int i = 1; i < N; ++i)
        of_pack = of_pack + Pass::Accumulate(Pass::Weight(x_[k][i], peak.x), Dy(k, i), peak);
      sums = sums + of_pack;
    });
    return sums;
  }

  template <class Row>
  JAXACTS_OP void Write(S* out, Row row) const {
    EachStep([&](int k) {
      T values[N];
#pragma unroll
      for (int i = 0; i < N; ++i)
        values[i] = Pass::Map(x_[k][i], Pass::Weight(x_[k][i], row.peak), Dy(k, i), row);
      Pack<S, N> pack;
      pack.Assign(values);
      if (Excluded(k) != 0) pack.Replace(Excluded(k), T(Pass::kExcludedResult));
      pack.Store(out + offset_ + k * pitch_);
    });
  }

  JAXACTS_OP bool Holds(int64_t position) const {
    bool holds = false;
    EachStep([&](int k) { holds |= uint64_t(position - position_ - k * spacing_) < N; });
    return holds;
  }

 private:
  using Bits = std::conditional_t<(N * kSteps > 32), uint64_t, uint32_t>;

  template <class Body>
  JAXACTS_OP void EachStep(Body body) const {
#pragma unroll
    for (int k = 0; k < kSteps; ++k) {
      if (k < count_) body(k);
    }
  }

  JAXACTS_OP T Dy(int k, int i) const {
    return Pass::kReadsDy ? dy_[Pass::kReadsDy ? k : 0][i] : T(0);
  }
  JAXACTS_OP unsigned Excluded(int k) const { return unsigned(excluded_ >> k * N) & kAll; }

  // One bit for each flag of a pack.
  static JAXACTS_OP unsigned Kept(const uint8_t* where, int64_t stride) {
    unsigned bits = 0;
    if (N >= 4 && stride == 1 && reinterpret_cast<uintptr_t>(where) % 4 == 0) {
#pragma unroll
      for (int i = 0; i < N / 4; ++i) {
        // The product gathers four bytes, each 0 or 1, into its top four bits.
        const uint32_t flags = reinterpret_cast<const uint32_t*>(where)[i] & 0x01010101;
        bits |= flags * 0x10204080 >> 28 << 4 * i;
      }
    } else {
#pragma unroll
      for (int i = 0; i < N; ++i) bits |= (where[i * stride] & 1u) << i;
    }
    return bits;
  }

  int64_t position_, offset_, pitch_;
  int spacing_, count_;
  Bits excluded_ = 0;
  Pack<S, N> x_[kSteps], dy_[Pass::kReadsDy ? kSteps : 1];
};

template <class Pass, class S, class Layout>
class RowShare {
  using T = Real<S>;
  static constexpr int N = Layout::kPack;

 public:
  // A thread beyond the last row holds nothing, but still takes part in its block's reductions.
  JAXACTS_OP RowShare(const RowWork& work, const RowGrid& grid, int64_t row, bool exists,
                      int64_t piece, int rank)
      : work_(work) {
    const int64_t start = N > 1 ? row * work.length : RowStart(work, grid, row);
    const int head = int(-start & (N - 1)), size = grid.team.size;
    const int64_t packs = (work.length - head) / N, first = piece * size * grid.steps + rank;
    const int ahead = exists ? int(Larger(0, Smaller(packs - first, size * grid.steps))) : 0;
    body_.Load(work, start, head + first * N, size * N, int(unsigned(ahead + size - 1) / size));
    if constexpr (N > 1) {
      // The first piece's threads each take one element of the head and one of the tail.
      const int64_t tail = head + packs * N + rank;
      const bool takes_ends = exists && piece == 0;
      head_.Load(work, start, rank, 0, takes_ends && rank < head);
      tail_.Load(work, start, tail, 0, takes_ends && tail < work.length);
    }
    if (work.where != nullptr && exists) {
      const uint8_t* where = work.where + BroadcastOffset(work.where_rows, row);
      Each(*this, [&](auto& held) { held.Exclude(where, work.where_stride); });
    }
  }

  JAXACTS_OP Peak<T> FindPeak() const {
    Peak<T> peak = LowestPeak<T>();
    Each(*this, [&](auto& held) { peak = held.FindPeak(peak); });
    return peak;
  }

  JAXACTS_OP Sums<T> Accumulate(Peak<T> peak) const {
    Sums<T> sums{};
    Each(*this, [&](auto& held) { sums = sums + held.Accumulate(peak); });
    return sums;
  }

  template <class Row>
  JAXACTS_OP void Write(Row row) const {
    Each(*this, [&](auto& held) { held.Write(static_cast<S*>(work_.out), row); });
  }

  JAXACTS_OP bool Holds(int64_t position) const {
    bool holds = false;
    Each(*this, [&](auto& held) { holds |= held.Holds(position); });
    return holds;
  }

 private:
  template <class Self, class Body>
  static JAXACTS_OP void Each(Self& self, Body body) {
    body(self.body_);
    if constexpr (N > 1) {
      body(self.head_);
      body(self.tail_);
    }
  }

  const RowWork& work_;
  HeldPacks<Pass, S, N, kRowSteps<Pass, Layout>> body_;
  HeldPacks<Pass, S, 1, 1> head_, tail_;
};

}  // namespace jaxacts
