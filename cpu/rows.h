// The launcher of every row pass: three sweeps over a row, the last two out of the cache.
//
// Along the last axis the lanes of a vector are neighbours in one row. Along any other axis they
// are neighbouring rows.
#pragma once

#include "cpu/lanes.h"
#include "cpu/parallel.h"
#include "cpu/per_row_arrays.h"
#include "ops/indexing.h"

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
  using Traits = RowTraits<Pass>;
  static constexpr int N = L::kCount, kWays = N == 1 ? 1 : 4;
  // The exponentials of a row that fits in 64 KiB of stack are computed once.
  static constexpr bool kKeepsWeights = Traits::kMaps && Pass::kSignature.save == Save::kInput;
  static constexpr uint64_t kKeptSteps = (64 << 10) / sizeof(T);

 public:
  // Sweeps `rows` neighbouring rows from `row` on. Along the last axis that is one.
  RowSweeper(const Pass& pass, const RowWork& work, int64_t row, int rows)
      : pass_(pass), work_(work), row_(row), rows_(rows), along_(work.inner == 1) {
    const int64_t start = row / work.inner * work.length * work.inner + row % work.inner;
    x_ = static_cast<const S*>(work.x) + start;
    if constexpr (Traits::kReadsSecond) second_ = static_cast<const S*>(work.second) + start;
    if constexpr (Traits::kMaps) out_ = static_cast<S*>(work.out) + start;
    pitch_ = along_ ? N : work.inner;
    steps_ = along_ ? CeilDiv(work.length, N) : work.length;
    plain_steps_ = work.where ? 0 : along_ ? work.length / N : rows == N ? steps_ : 0;
    for (int lane = 0; work.where && lane < rows; ++lane) {
      where_[lane] = work.where + BroadcastOffset(work.where_rows, row + lane);
    }
  }

  void Run() const {
    const PerRowArrays<kDtype> arrays{work_, row_, rows_, x_};
    if constexpr (!Traits::kReduces) {
      const auto row = pass_.Start(arrays);
      Write(row, row.peak);
    } else {
      const Peak<T> peak = FindPeak();
      T weights[kKeepsWeights ? kKeptSteps : 1];
      const auto sums = Accumulate<typename Pass::Sums>(peak, weights);
      if constexpr (!Traits::kMaps) {
        pass_.Finish(peak, sums, arrays);
      } else if (kKeepsWeights && uint64_t(steps_) <= kKeptSteps) {
        WriteWith(pass_.Finish(peak, sums, arrays),
                  [&](int64_t step, T) JAXACTS_INLINED { return weights[step]; });
      } else {
        Write(pass_.Finish(peak, sums, arrays), peak.x);
      }
    }
  }

 private:
  struct Values {
    T x, second;
    Bool<T> is_admitted;
    bool is_plain;
  };

  // Calls body(way, step, values) for the steps in [begin, end). Plain steps, which are whole
  // vectors with nothing excluded, go kWays at a time so that their instructions interleave.
  template <class Body>
  JAXACTS_OP void Sweep(int64_t begin, int64_t end, Body body) const {
    const S *x = x_, *second = second_;
    const int64_t pitch = pitch_, plain_end = Smaller(end, plain_steps_);
    int64_t step = begin;
    for (; step + kWays <= plain_end; step += kWays) {
      Values in[kWays];
#pragma GCC unroll 4
      for (int way = 0; way < kWays; ++way) {
        const int64_t at = (step + way) * pitch;
        in[way] = {L::Load(x + at), Traits::kReadsSecond ? L::Load(second + at) : T(0),
                   L::FromBits(~0u), true};
      }
#pragma GCC unroll 4
      for (int way = 0; way < kWays; ++way) body(way, step + way, in[way]);
    }
    for (; step < end; ++step) {
      const auto kept = L::FromBits(Kept(step));
      const T other = Traits::kReadsSecond ? Load(second + step * pitch, Count(step)) : T(0);
      const T value = Select(kept, Load(x + step * pitch, Count(step)), T(Pass::kExcludedX));
      body(0, step, Values{value, Select(kept, other, T(0)), kept, false});
    }
  }

  JAXACTS_OP Peak<T> FindPeak() const {
    Peak<T> peaks[kWays];
    for (Peak<T>& peak : peaks) peak = LowestPeak<T>();
    Sweep(0, steps_, [&](int way, int64_t, Values in) JAXACTS_INLINED {
      peaks[way] = Raise<Pass>(peaks[way], in.x, in.second);
    });
    Peak<T> peak = peaks[0];
    for (int way = 1; way < kWays; ++way) peak = Higher<Pass>(peak, peaks[way]);
    for (int distance = 1; along_ && distance < N; distance *= 2) {
      peak = Higher<Pass>(peak, {Swap(peak.x, distance), Swap(peak.second, distance)});
    }
    return peak;
  }

  // Three levels of short sums keep the rounding of a long row small.
  template <class Sums>
  JAXACTS_OP Sums Accumulate(Peak<T> peak, T* weights) const {
    constexpr int64_t kRun = 32;
    const Sums none = NoSums<T, Sums>();
    Sums all = none;
    for (int64_t outer = 0; outer < steps_; outer += kRun * kRun) {
      Sums middle = none;
      for (int64_t begin = outer; begin < Smaller(steps_, outer + kRun * kRun); begin += kRun) {
        Sums inner = none;
        Sweep(begin, Smaller(steps_, begin + kRun),
              [&](int way, int64_t step, Values in) JAXACTS_INLINED {
                if (way * N * sizeof(S) % 64 == 0) PrefetchAhead(step);
                const T weight = pass_.Weight(in.x, peak.x);
                if constexpr (kKeepsWeights) weights[step % kKeptSteps] = weight;
                pass_.Accumulate(inner, {in.x, in.second, weight, PositionOf(step), in.is_admitted},
                                 peak);
              });
        middle = AddSums<T>(middle, inner);
      }
      all = AddSums<T>(all, middle);
    }
    auto list = SumList<T, Sums>::Of(all);
    for (int distance = 1; along_ && distance < N; distance *= 2) {
      for (T& sum : list.values) sum = sum + Swap(sum, distance);
    }
    return list.Named();
  }

  // While this row's sums keep the processor busy, fetches its output and the next row's inputs.
  JAXACTS_OP void PrefetchAhead(int64_t step) const {
    const auto ahead = [&](const S* array, int64_t elements) {
      return reinterpret_cast<const void*>(uintptr_t(array) +
                                           (step * pitch_ + elements) * sizeof(S));
    };
    const int64_t next = along_ ? work_.length : N;
    __builtin_prefetch(ahead(x_, next), 0, 2);
    if constexpr (Traits::kReadsSecond) __builtin_prefetch(ahead(second_, next), 0, 2);
    if constexpr (Traits::kMaps) __builtin_prefetch(ahead(out_, 0), 1, 2);
  }

  template <class Row, class Weight>
  JAXACTS_OP void WriteWith(Row row, Weight weight) const {
    Sweep(0, steps_, [&, out = out_, pitch = pitch_](int, int64_t step, Values in) JAXACTS_INLINED {
      const T result =
          pass_.Map({in.x, in.second, weight(step, in.x), PositionOf(step), in.is_admitted}, row);
      if (in.is_plain) return L::Store(out + step * pitch, result);
      const T excluded = pass_.MapExcluded(PositionOf(step), row);
      Store(out + step * pitch, Select(in.is_admitted, result, excluded), Count(step));
    });
  }

  template <class Row>
  JAXACTS_OP void Write(Row row, T peak) const {
    WriteWith(row, [&](int64_t, T x) JAXACTS_INLINED { return pass_.Weight(x, peak); });
  }

  JAXACTS_OP Position<T> PositionOf(int64_t step) const {
    return L::CountFrom(int32_t(along_ ? step * N : step), along_);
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

  const Pass pass_;
  const RowWork& work_;
  int64_t row_;
  int rows_;
  bool along_;
  const S *x_, *second_ = nullptr;
  S* out_ = nullptr;
  const uint8_t* where_[N];
  int64_t pitch_, steps_, plain_steps_;
};

template <Dtype kDtype, class Pass>
const char* SweepRows(const Pass& pass, const RowWork& work, void* pool) {
  const int64_t lanes = Smaller(work.inner, Lanes<kDtype>::kCount);
  const int64_t across = CeilDiv(work.inner, lanes), sweeps = work.outer * across;
  const int64_t per_task = CeilDiv(kTaskElements, work.length * lanes);
  ParallelFor(
      pool, CeilDiv(sweeps, per_task), work.outer * work.length * work.inner, [&](int64_t task) {
        for (int64_t sweep = task * per_task; sweep < Smaller(sweeps, (task + 1) * per_task);
             ++sweep) {
          const int64_t column = sweep % across * lanes;
          const int rows = int(Smaller(lanes, work.inner - column));
          RowSweeper<Pass, kDtype>(pass, work, sweep / across * work.inner + column, rows).Run();
        }
      });
  return nullptr;
}

}  // namespace
}  // namespace jaxacts
