// The softmax family: three sweeps over a row, the last two out of the cache.
//
// Along the last axis the lanes of a vector are neighbours in one row. Along any other axis they
// are neighbouring rows.
#pragma once

#include "cpu/lanes.h"
#include "cpu/parallel.h"
#include "ops/cross_entropy.h"

// In a file of this size, GCC would otherwise leave a call in some inner loops.
#define JAXACTS_INLINED __attribute__((always_inline))

namespace jaxacts {
namespace {

template <class Pass, Dtype kDtype>
class RowSweeper {
  using L = Lanes<kDtype>;
  using T = typename L::Real;
  using S = typename L::Stored;
  using Number = typename L::Number;
  static constexpr int N = L::kCount, kWays = N == 1 ? 1 : 4;
  // The exponentials of a row that fits in 64 KiB of stack are computed once.
  static constexpr bool kKeepsWeights = Pass::kMaps && Pass::kSave == Save::kInput;
  static constexpr uint64_t kKeptSteps = (64 << 10) / sizeof(T);

 public:
  // Sweeps `rows` neighbouring rows from `row` on. Along the last axis that is one.
  RowSweeper(const RowWork& work, int64_t row, int rows)
      : work_(work), row_(row), rows_(rows), along_(work.inner == 1) {
    const int64_t start = row / work.inner * work.length * work.inner + row % work.inner;
    x_ = static_cast<const S*>(work.x) + start;
    if constexpr (Pass::kReadsDy) dy_ = static_cast<const S*>(work.dy) + start;
    if constexpr (Pass::kMaps) out_ = static_cast<S*>(work.out) + start;
    pitch_ = along_ ? N : work.inner;
    steps_ = along_ ? CeilDiv(work.length, N) : work.length;
    plain_steps_ = work.where ? 0 : along_ ? work.length / N : rows == N ? steps_ : 0;
    for (int lane = 0; work.where && lane < rows; ++lane) {
      where_[lane] = work.where + BroadcastOffset(work.where_rows, row + lane);
    }
  }

  void Run() const {
    if constexpr (!Pass::kReduces) {
      Write(typename Pass::Row{PerRow([](auto loss) { return loss.At(loss.work.peak); }),
                               PerRow([](auto loss) { return loss.Scale(); })});
      for (int lane = 0; lane < rows_; ++lane) MendLabel(lane);
    } else {
      const Peak<T> peak = FindPeak();
      T weights[kKeepsWeights ? kKeptSteps : 1];
      const Sums<T> sums = Accumulate(peak, weights);
      if constexpr (Pass::kMaps) {
        if (kKeepsWeights && uint64_t(steps_) <= kKeptSteps) {
          Write(Pass::Finish(peak, sums),
                [&](int64_t step, T) JAXACTS_INLINED { return weights[step]; });
        } else {
          Write(Pass::Finish(peak, sums));
        }
      } else {
        for (int lane = 0; lane < rows_; ++lane) {
          const Loss loss{work_, row_ + lane};
          const Number logit = loss.IsClass() ? Lane(Load(x_ + AtLabel(lane), 1), 0) : 0;
          loss.Write(Lane(peak.x, lane), Lane(sums.weight, lane), logit);
        }
      }
    }
  }

 private:
  using Loss = CrossEntropyRow<Number>;

  struct Values {
    T x, dy;
    bool is_plain;
  };

  // Calls body(way, step, values) for the steps in [begin, end). Plain steps, which are whole
  // vectors with nothing excluded, go kWays at a time so that their instructions interleave.
  template <class Body>
  JAXACTS_OP void Sweep(int64_t begin, int64_t end, Body body) const {
    const S *x = x_, *dy = dy_;
    const int64_t pitch = pitch_, plain_end = Smaller(end, plain_steps_);
    int64_t step = begin;
    for (; step + kWays <= plain_end; step += kWays) {
      Values in[kWays];
#pragma GCC unroll 4
      for (int way = 0; way < kWays; ++way) {
        const int64_t at = (step + way) * pitch;
        in[way] = {L::Load(x + at), Pass::kReadsDy ? L::Load(dy + at) : T(0), true};
      }
#pragma GCC unroll 4
      for (int way = 0; way < kWays; ++way) body(way, step + way, in[way]);
    }
    for (; step < end; ++step) {
      const auto kept = L::FromBits(Kept(step));
      const T cotangent = Pass::kReadsDy ? Load(dy + step * pitch, Count(step)) : T(0);
      const T value = Select(kept, Load(x + step * pitch, Count(step)), T(Pass::kExcluded));
      body(0, step, Values{value, Select(kept, cotangent, T(0)), false});
    }
  }

  JAXACTS_OP Peak<T> FindPeak() const {
    Peak<T> peaks[kWays];
    for (Peak<T>& peak : peaks) peak = LowestPeak<T>();
    Sweep(0, steps_, [&](int way, int64_t, Values in) JAXACTS_INLINED {
      peaks[way] = Raise<Pass>(peaks[way], in.x, in.dy);
    });
    Peak<T> peak = peaks[0];
    for (int way = 1; way < kWays; ++way) peak = Higher<Pass>(peak, peaks[way]);
    for (int distance = 1; along_ && distance < N; distance *= 2) {
      peak = Higher<Pass>(peak, {Swap(peak.x, distance), Swap(peak.dy, distance)});
    }
    return peak;
  }

  // Three levels of short sums keep the rounding of a long row small.
  JAXACTS_OP Sums<T> Accumulate(Peak<T> peak, T* weights) const {
    constexpr int64_t kRun = 32;
    Sums<T> all{};
    for (int64_t outer = 0; outer < steps_; outer += kRun * kRun) {
      Sums<T> middle{};
      for (int64_t begin = outer; begin < Smaller(steps_, outer + kRun * kRun); begin += kRun) {
        Sums<T> inner{};
        Sweep(begin, Smaller(steps_, begin + kRun),
              [&](int way, int64_t step, Values in) JAXACTS_INLINED {
                if (way * N * sizeof(S) % 64 == 0) PrefetchAhead(step);
                const T weight = Pass::Weight(in.x, peak.x);
                if constexpr (kKeepsWeights) weights[step % kKeptSteps] = weight;
                inner = inner + Pass::Accumulate(weight, in.dy, peak);
              });
        middle = middle + inner;
      }
      all = all + middle;
    }
    for (int distance = 1; along_ && distance < N; distance *= 2) {
      all = all + Sums<T>{Swap(all.weight, distance), Swap(all.cotangent, distance)};
    }
    return all;
  }

  // While this row's sums keep the processor busy, fetches its output and the next row's inputs.
  JAXACTS_OP void PrefetchAhead(int64_t step) const {
    const auto ahead = [&](const S* array, int64_t elements) {
      return reinterpret_cast<const void*>(uintptr_t(array) +
                                           (step * pitch_ + elements) * sizeof(S));
    };
    const int64_t next = along_ ? work_.length : N;
    __builtin_prefetch(ahead(x_, next), 0, 2);
    if constexpr (Pass::kReadsDy) __builtin_prefetch(ahead(dy_, next), 0, 2);
    if constexpr (Pass::kMaps) __builtin_prefetch(ahead(out_, 0), 1, 2);
  }

  template <class Row, class Weight>
  JAXACTS_OP void Write(Row row, Weight weight) const {
    Sweep(0, steps_, [&, out = out_, pitch = pitch_](int, int64_t step, Values in) JAXACTS_INLINED {
      const T result = Pass::Map(in.x, weight(step, in.x), in.dy, row);
      if (in.is_plain) return L::Store(out + step * pitch, result);
      const T kept = Select(L::FromBits(Kept(step)), result, T(Pass::kExcludedResult));
      Store(out + step * pitch, kept, Count(step));
    });
  }

  template <class Row>
  JAXACTS_OP void Write(Row row) const {
    Write(row, [&](int64_t, T x) JAXACTS_INLINED { return Pass::Weight(x, row.peak); });
  }

  void MendLabel(int lane) const {
    const Loss loss{work_, row_ + lane};
    if (loss.IsClass())
      Store(out_ + AtLabel(lane), T(loss.AtLabel(Lane(Load(x_ + AtLabel(lane), 1), 0))), 1);
  }

  JAXACTS_OP int64_t AtLabel(int lane) const {
    return work_.labels[row_ + lane] * work_.inner + lane;
  }
  JAXACTS_OP int Count(int64_t step) const {
    return along_ ? int(Smaller(N, work_.length - step * N)) : rows_;
  }

  JAXACTS_OP unsigned Kept(int64_t step) const {
    const int count = Count(step);
    if (!work_.where) return (1u << count) - 1;
    unsigned bits = 0;
    for (int lane = 0; lane < count; ++lane) {
      const int64_t position = along_ ? step * N + lane : step;
      bits |= unsigned(where_[along_ ? 0 : lane][position * work_.where_stride] != 0) << lane;
    }
    return bits;
  }

  template <class Getter>
  JAXACTS_OP T PerRow(Getter get) const {
    Number values[N];
    for (int lane = 0; lane < N; ++lane)
      values[lane] = get(Loss{work_, row_ + (lane < rows_ ? lane : 0)});
    return WideLanes<kDtype>::Load(values);
  }

  static JAXACTS_OP T Load(const S* address, int count) {
    if (count == N) return L::Load(address);
    S padded[N] = {};
    memcpy(padded, address, count * sizeof(S));
    return L::Load(padded);
  }

  static JAXACTS_OP void Store(S* address, T value, int count) {
    if (count == N) return L::Store(address, value);
    S padded[N];
    L::Store(padded, value);
    memcpy(address, padded, count * sizeof(S));
  }

  static JAXACTS_OP Number Lane(T value, int lane) {
    Number values[N];
    WideLanes<kDtype>::Store(values, value);
    return values[lane];
  }

  static JAXACTS_OP T Swap(T value, int distance) {
    Number values[N];
    for (int lane = 0; lane < N; ++lane) values[lane] = Lane(value, lane ^ distance);
    return WideLanes<kDtype>::Load(values);
  }

  const RowWork& work_;
  int64_t row_;
  int rows_;
  bool along_;
  const S *x_, *dy_ = nullptr;
  S* out_ = nullptr;
  const uint8_t* where_[N];
  int64_t pitch_, steps_, plain_steps_;
};

template <class Pass, Dtype kDtype>
const char* SweepRows(const RowWork& work, void* pool) {
  const int64_t lanes = Smaller(work.inner, Lanes<kDtype>::kCount);
  const int64_t across = CeilDiv(work.inner, lanes), sweeps = work.outer * across;
  const int64_t per_task = CeilDiv(kTaskElements, work.length * lanes);
  ParallelFor(pool, CeilDiv(sweeps, per_task), work.outer * work.length * work.inner,
              [&](int64_t task) {
                for (int64_t sweep = task * per_task;
                     sweep < Smaller(sweeps, (task + 1) * per_task); ++sweep) {
                  const int64_t column = sweep % across * lanes;
                  const int rows = int(Smaller(lanes, work.inner - column));
                  RowSweeper<Pass, kDtype>(work, sweep / across * work.inner + column, rows).Run();
                }
              });
  return nullptr;
}

}  // namespace
}  // namespace jaxacts
