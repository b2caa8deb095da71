// Runs a row pass on one strand: three sweeps, the last two out of the cache.
//
// Each goes in groups. One whose elements are all admitted takes the ordinary path, and any other
// selects among its lanes. What is left over after the whole groups is done first, as a group that
// ends where the strand does, and so overlaps the one before it.
#pragma once

#include "cpu/group.h"
#include "cpu/parallel.h"
#include "cpu/rows/driver.h"
#include "cpu/rows/per_row_arrays.h"
#include "cpu/rows/sums.h"
#include "cpu/streaming.h"

namespace jaxacts {
namespace {

template <class Pass>
constexpr bool kHasWeightsToKeep =
    RowTraits<Pass>::kReduces && RowTraits<Pass>::kMaps && Pass::kSignature.save == Save::kInput;

// The last two have no flags, and are compiled only for the softmaxes.
enum class Strands {
  kAny,
  kShort,    // From one group to one run. Others' tests would take up to a third of their time.
  kStrided,  // Along an inner axis, where they lie.
};

template <class Pass, Dtype kDtype>
constexpr bool kHasEveryKindOfStrand = Pass::kIsOftenStrided && !kIsFallback && kDtype != kFloat64;

template <class Pass, Dtype kDtype, Strands kStrands = Strands::kAny>
class RowSweeps {
  static constexpr bool kIsAny = kStrands == Strands::kAny, kIsShort = kStrands == Strands::kShort,
                        kIsStrided = kStrands == Strands::kStrided;
  using Group = VectorGroup<kDtype, kGroupVectors, !kIsStrided>;
  using T = typename Group::T;
  using S = typename Group::Stored;
  using Traits = RowTraits<Pass>;
  static constexpr int N = Group::N, kWays = Group::kWays, kGroup = Group::kElements;
  static constexpr bool kKeepsWeights = kHasWeightsToKeep<Pass>;
  // The sweep that keeps the processor busy prefetches. In a long strand the last one does half of
  // that, or else memory would be read and written in turn.
  static constexpr bool kSharesPrefetching = kIsAny && Traits::kReduces && Traits::kMaps;
  static_assert(kIsAny || !Traits::kHasException);

 public:
  static void Run(const void* pass, const RowWork& work, const Strand& first, int64_t count) {
    if constexpr (kIsAny && kHasEveryKindOfStrand<Pass, kDtype>) {
      const int64_t size = work.length * first.interleaved;
      if (!first.where && size >= kGroup && size <= kRun * kGroup) {
        return RowSweeps<Pass, kDtype, Strands::kShort>::Run(pass, work, first, count);
      }
    }
    const int64_t bytes = (kIsStrided ? N : work.length) * sizeof(S);
    for (Strand strand = first; count > 0; --count, strand.first_row += strand.rows) {
      RowSweeps(*static_cast<const Pass*>(pass), work, strand).Sweep();
      const auto advance = [&](auto&... arrays)
                               JAXACTS_INLINED { ((arrays = Advance(arrays, bytes)), ...); };
      advance(strand.x, strand.second, strand.out);
      advance(strand.ahead.x, strand.ahead.second, strand.ahead.out);
    }
  }

 private:
  JAXACTS_OP RowSweeps(const Pass& pass, const RowWork& work, const Strand& strand)
      : pass_(pass),
        arrays_{work, strand},
        strand_(strand),
        is_one_row_(!kIsStrided && (Group::kAlternates || N == 1 || strand.interleaved == 1)),
        inner_(work.inner),
        size_(work.length * strand.interleaved),
        whole_(size_ & -kGroup) {}

  JAXACTS_OP void Sweep() const {
    if constexpr (!Traits::kReduces) {
      const auto row = pass_.Start(arrays_);
      Write(row, row.peak);
    } else if constexpr (const Peak<T> peak = FindPeak(); Traits::kMaps) {
      Write(pass_.Finish(peak, Accumulate<typename Pass::Sums>(peak), arrays_), peak.x);
    } else {
      pass_.Finish(peak, Accumulate<typename Pass::Sums>(peak), arrays_);
    }
  }

  // The starts of the groups that cannot take the ordinary path, whatever they admit.
  struct Unusual {
    int64_t begin = 0, end = 0;
  };

  JAXACTS_OP Unusual UnusualGroups(bool all) const {
    if (all || (Traits::kHasException && !is_one_row_)) return {0, size_};
    if constexpr (Traits::kHasException) {
      const int64_t position = FirstLane<int32_t>(pass_.Exception(arrays_));
      return {position + 1 - kGroup, position + 1};
    }
    return {};
  }

  JAXACTS_OP uint64_t Admitted(int64_t start) const {
    if (!strand_.where) return Group::kAll;
    return N == 1 ? strand_.where[start] != 0 : isa::BitsOfBytes(strand_.where + start);
  }

  JAXACTS_OP int64_t EndOfAdmitted(int64_t start, int64_t end) const {
    if (!strand_.where) return end;
    while (start < end && Admitted(start) == Group::kAll) start += kGroup;
    return start;
  }

  // For the whole groups from `next` to `end`, and from 0 for what is left over too, calls either
  // ordinary(start) or other(start, admitted, own). Only what is left over does not own its group.
  JAXACTS_OP void ForGroups(int64_t next, int64_t end, Unusual unusual, auto ordinary,
                            auto other) const {
    int64_t start;
    uint64_t own = 0;
    if (next == 0 && whole_ < size_) {
      start = !kIsShort && whole_ == 0 ? 0 : size_ - kGroup;
      own = Group::kAll >> (kGroup - size_ % kGroup) << (whole_ - start);
    }
    if constexpr (!kIsAny) {
      if (own != 0) other(start, own, own);
      for (; next < end; next += kGroup) ordinary(next);
      return;
    }
    for (;; own = 0) {
      if (own == 0) {
        const int64_t stop =
            EndOfAdmitted(next, next < unusual.end ? Smaller(end, unusual.begin) : end);
        for (; next < stop; next += kGroup) ordinary(next);
        if (next >= end) return;
        start = next, own = Group::kAll, next += kGroup;
      }
      other(start, Admitted(start) & own, own);
    }
  }

  JAXACTS_OP Position<T> PositionsOf(int64_t start, int way) const {
    if (!is_one_row_) return PositionLike(T(), start / N + way);
    return Lanes<kDtype>::CountFrom(int32_t(start + Group::FirstOf(way)), Group::kSpacing);
  }

  // A strand that is shorter than a group repeats its last vector.
  JAXACTS_OP int64_t StridedOffset(uint64_t start, int way) const {
    return start / N * inner_ + Smaller(way, uint64_t(size_) / N - 1) * inner_;
  }

  JAXACTS_OP T Load(const void* array, int64_t start, int way) const {
    const S* const stored = static_cast<const S*>(array);
    if constexpr (kIsStrided) return Lanes<kDtype>::Load(stored + StridedOffset(start, way));
    return Group::Load(stored + start, way);
  }

  JAXACTS_OP void Store(int64_t start, const T (&results)[kWays], bool streams) const {
    S* const out = static_cast<S*>(strand_.out);
    if constexpr (!kIsStrided) return Group::Store(out + start, results, streams);
    Group::ForWays([&](int from_end) JAXACTS_INLINED {
      const int way = kWays - 1 - from_end;  // A vector goes after those that only repeat it.
      Lanes<kDtype>::Store(out + StridedOffset(start, way), results[way]);
    });
  }

  JAXACTS_OP RowElement<T> Read(int64_t start, int way) const {
    return {Load(strand_.x, start, way),
            Traits::kReadsSecond ? Load(strand_.second, start, way) : T(0), T(0),
            PositionsOf(start, way)};
  }

  JAXACTS_OP RowElement<T> Read(int64_t start, int way, uint64_t admitted) const {
    RowElement<T> e = Read(start, way);
    e.x = Select(Group::LanesIn(admitted, way), e.x, T(Pass::kExcludedX));
    e.second = Select(Group::LanesIn(admitted, way), e.second, T(0));
    return e;
  }

  JAXACTS_OP Peak<T> FindPeak() const {
    Peak<T> peaks[kWays];
    Group::ForWays([&](int way) JAXACTS_INLINED { peaks[way] = LowestPeak<T>(); });
    const auto raise = [&](int64_t start, auto... admitted) JAXACTS_INLINED {
      Group::ForWays([&](int way) JAXACTS_INLINED {
        const RowElement<T> e = Read(start, way, admitted...);
        peaks[way] = Raise<Pass>(peaks[way], e.x, e.second);
      });
    };
    ForGroups(0, whole_, {}, raise,
              [&](int64_t start, uint64_t admitted, uint64_t) JAXACTS_INLINED {
                // An element that the overlap repeats cannot change the peak.
                if (!kIsAny || (!strand_.where && whole_ > 0)) return raise(start);
                if (admitted != 0) raise(start, admitted);
              });
    const Peak<T> each = HighestOfWays<Pass>(peaks);
    return is_one_row_ ? HighestOfLanes<Pass>(each) : each;
  }

  // The weights of an overlapping group come after those of the whole ones.
  JAXACTS_OP T* WeightsOf(uint64_t start) const {
    return static_cast<T*>(strand_.weights) + (start + kGroup - 1) / kGroup * kWays;
  }

  template <class Sums>
  JAXACTS_OP Sums Accumulate(Peak<T> peak) const {
    const auto anchor = pass_.Anchor(peak.x);
    Position<T> exception{};
    if constexpr (Traits::kHasException) exception = pass_.Exception(arrays_);
    const Unusual unusual =
        UnusualGroups(Traits::kHasException && Lanes<kDtype>::ToBits(peak.x == T(kInfinity)));
    const auto sum_of_group = [&](int64_t start, auto... admitted) JAXACTS_INLINED {
      Sums sums = NegativeZeros<T, Sums>();
      RowElement<T> elements[kWays];
      Group::ForWays([&](int way)
                         JAXACTS_INLINED { elements[way] = Read(start, way, admitted...); });
      Group::ForWays([&](int way) JAXACTS_INLINED {
        RowElement<T>& e = elements[way];
        e.weight = pass_.Weight(e.x, anchor);
        if constexpr (!Traits::kHasException) {
          pass_.Accumulate(sums, e, peak);
        } else if constexpr (sizeof...(admitted) == 0) {
          pass_.AccumulateOrdinary(sums, e);
        } else {
          pass_.AccumulateAny(sums, e, Group::LanesIn(admitted..., way), e.position == exception);
        }
      });
      if (kKeepsWeights && (kIsShort || strand_.weights)) {
        Group::ForWays([&](int way)
                           JAXACTS_INLINED { WeightsOf(start)[way] = elements[way].weight; });
      }
      return sums;
    };
    const auto sum_of_run = [&](int64_t begin, int64_t end) JAXACTS_INLINED {
      Sums sums{};
      ForGroups(
          begin, Smaller(end, whole_), unusual,
          [&](int64_t start) JAXACTS_INLINED {
            PrefetchAhead(start);
            sums = Plus<T>(sums, sum_of_group(start));
          },
          [&](int64_t start, uint64_t admitted, uint64_t) JAXACTS_INLINED {
            PrefetchAhead(start);
            if (admitted != 0) sums = Plus<T>(sums, sum_of_group(start, admitted));
          });
      return sums;
    };
    const Sums each =
        kIsShort ? sum_of_run(0, size_) : SumInRuns<T, Sums>(size_, kRun * kGroup, sum_of_run);
    return is_one_row_ ? SumOfLanes<T>(each) : each;
  }

  JAXACTS_OP void PrefetchAhead(int64_t start) const {
    if (kSharesPrefetching && start & kGroup) return;
    const Ahead& ahead = strand_.ahead;
    constexpr int kLines = kIsStrided ? kWays : (kGroup * sizeof(S) - 1) / kLineBytes + 1;
#pragma GCC unroll 4
    for (int line = 0; line < kLines; ++line) {
      const int64_t here = prefetched_ + line * (kIsStrided ? inner_ * sizeof(S) : kLineBytes);
      Prefetch<kIntoSecondLevel>(ahead.x, here);
      if constexpr (Traits::kReadsSecond) Prefetch<kIntoSecondLevel>(ahead.second, here);
      if constexpr (Traits::kMaps) Prefetch<kIntoSecondLevel>(ahead.out, here);
    }
    prefetched_ += ahead.step;
  }

  template <class Row>
  JAXACTS_OP void Write(Row row, T peak) const {
    const auto anchor = pass_.Anchor(peak);
    bool is_idle = false;  // Such as the row of a padding token.
    if constexpr (requires { row.is_idle; }) is_idle = Lanes<kDtype>::ToBits(!row.is_idle) == 0;
    const void* const out = strand_.out;
    T results[kWays];
    const auto map = [&](int64_t start, auto is_ordinary) JAXACTS_INLINED {
      const auto with = [&](auto weight) JAXACTS_INLINED {
        Group::ForWays([&](int way) JAXACTS_INLINED {
          RowElement<T> e = Read(start, way);
          e.weight = weight(way, e.x);
          if constexpr (Traits::kHasException && is_ordinary) {
            results[way] = pass_.MapOrdinary(e, row);
          } else {
            results[way] = pass_.Map(e, row);
          }
        });
      };
      if (kKeepsWeights && (kIsShort || strand_.weights))
        return with([&](int way, T) JAXACTS_INLINED { return WeightsOf(start)[way]; });
      with([&](int, T x) JAXACTS_INLINED { return pass_.Weight(x, anchor); });
    };
    const auto keep = [&](uint64_t set, auto otherwise) JAXACTS_INLINED {
      Group::ForWays([&](int way) JAXACTS_INLINED {
        results[way] = Select(Group::LanesIn(set, way), results[way], otherwise(way));
      });
    };
    bool streams;
    const auto ordinary = [&](int64_t start) JAXACTS_INLINED {
      if constexpr (!Traits::kReduces || kSharesPrefetching) PrefetchAhead(start);
      map(start, std::true_type());
      Store(start, results, streams);
    };
    const auto other = [&](int64_t start, uint64_t admitted, uint64_t own) JAXACTS_INLINED {
      if constexpr (!Traits::kReduces || kSharesPrefetching) PrefetchAhead(start);
      const auto excluded = [&](int way) JAXACTS_INLINED {
        return pass_.MapExcluded(PositionsOf(start, way), row);
      };
      if (admitted == 0 || is_idle) {
        Group::ForWays([&](int way) JAXACTS_INLINED { results[way] = excluded(way); });
      } else {
        map(start, std::false_type());
        if (admitted != own) keep(admitted, excluded);
      }
      // The other elements are written later, but until then they may be inputs.
      if (own != Group::kAll && (out == strand_.x || out == strand_.second))
        keep(own, [&](int way) JAXACTS_INLINED { return Load(out, start, way); });
      Store(start, results, streams && own == Group::kAll);
    };
    // Streamed groups must be aligned. If the strand is not, its first group and what is left over
    // go first, and cover both ends.
    static_assert(!kIsShort || kRun * kGroup * sizeof(S) < kFewestSkewedBytes);
    const int64_t skew =
        kIsAny && strand_.streams ? -uintptr_t(out) % kLineBytes / sizeof(S) % kGroup : 0;
    for (int64_t begin = 0;; begin = skew) {
      streams = strand_.streams && begin == skew;
      const int64_t end = begin == skew ? size_ - uint64_t(size_ - skew) % kGroup : kGroup;
      ForGroups(begin, end, UnusualGroups(is_idle), ordinary, other);
      if (begin == skew) return;
    }
  }

  // Copies, which the stores cannot alias.
  const Pass pass_;
  const PerRowArrays<kDtype> arrays_;
  const Strand strand_;
  const bool is_one_row_;
  const int64_t inner_, size_, whole_;
  mutable int64_t prefetched_ = 0;
};

}  // namespace
}  // namespace jaxacts
