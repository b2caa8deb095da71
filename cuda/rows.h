// The launcher of the softmax family.
//
// A row that fits in the registers of one team is read once, by one kernel. A team is as small as a
// part of a warp, so short rows share one. A longer row is cut into pieces, which also lets a few
// rows fill the GPU: one kernel summarises each piece, a small one merges the summaries, and a
// third reads the pieces again to map them. Cross-entropy needs the first two forward and only the
// third backward, so it reads the logits once in each direction at any length.
#pragma once

#include "cuda/launch.h"
#include "cuda/row_share.h"
#include "cuda/team.h"
#include "ops/cross_entropy.h"

namespace jaxacts {

enum class Stage { kWholeRow, kSummarize, kMapPiece };

template <class T>
struct Summary {
  Peak<T> peak;
  Sums<T> sums;
};

// A row's pieces have one each. Merging leaves that of the whole row in the first.
template <class T>
JAXACTS_OP Summary<T>* Summaries(const RowWork& work, int64_t row) {
  return reinterpret_cast<Summary<T>*>(static_cast<T*>(work.scratch) + row * work.scratch_size);
}

template <class S>
JAXACTS_OP void WriteLoss(const RowWork& work, const RowGrid& grid, int64_t row,
                          Summary<Real<S>> summary) {
  const CrossEntropyRow<Real<S>> loss{work, row};
  const S* x = static_cast<const S*>(work.x) + RowStart(work, grid, row);
  const Real<S> logit = loss.IsClass() ? Real<S>(x[loss.Label() * work.inner]) : 0;
  loss.Write(summary.peak.x, summary.sums.weight, logit);
}

template <class Pass, class S, class Layout>
__global__ void __launch_bounds__(kMaxRowThreads)
    Rows(const __grid_constant__ RowWork work, const RowGrid grid, const Stage stage) {
  using T = Real<S>;
  __shared__ Sums<T> shared[Layout::kPack > 1 ? kWarp : kMaxRowThreads];
  const Team team = grid.team;
  // The second read starts with what the first left in the L2 cache.
  const unsigned block = stage == Stage::kMapPiece ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  const auto [block_of_rows, piece] = Divide(block, grid.pieces);
  const Seat seat(team);
  const int64_t row = block_of_rows * team.rows_per_block + seat.row;
  const bool exists = row < work.outer * work.inner, leads = exists && seat.rank == 0;
  const RowShare<Pass, S, Layout> share(work, grid, row, exists, piece, seat.rank);

  if constexpr (!Pass::kReduces) {
    if (!exists) return;
    const CrossEntropyRow<T> loss{work, row};
    share.Write(typename Pass::Row{loss.At(work.peak), loss.Scale()});
    if (loss.IsClass() && share.Holds(loss.Label())) {
      const int64_t at = RowStart(work, grid, row) + loss.Label() * work.inner;
      static_cast<S*>(work.out)[at] = S(loss.AtLabel(T(static_cast<const S*>(work.x)[at])));
    }
  } else {
    Summary<T> summary{};
    if (stage != Stage::kMapPiece) {
      summary.peak = TeamPeak<Pass>(team, share.FindPeak(), shared);
      summary.sums = TeamSums(team, share.Accumulate(summary.peak), shared);
    } else if (exists) {
      summary = *Summaries<T>(work, row);
    }
    if (stage == Stage::kSummarize) {
      if (leads) Summaries<T>(work, row)[piece] = summary;
    } else if constexpr (Pass::kMaps) {
      share.Write(Pass::Finish(summary.peak, summary.sums));
    } else if (leads) {
      WriteLoss<S>(work, grid, row, summary);
    }
  }
}

template <class Pass, class S>
__global__ void __launch_bounds__(kMaxRowThreads)
    MergePieces(const __grid_constant__ RowWork work, const RowGrid grid) {
  using T = Real<S>;
  __shared__ Sums<T> shared[kWarp];
  const Team team = grid.mergers;
  const Seat seat(team);
  const int64_t row = int64_t(blockIdx.x) * team.rows_per_block + seat.row;
  const bool exists = row < work.outer * work.inner;
  Summary<T>* summaries = Summaries<T>(work, exists ? row : 0);
  const int64_t end = exists ? grid.pieces.value : 0;
  Summary<T> all{LowestPeak<T>(), {}};
#pragma unroll 1
  for (int64_t i = seat.rank; i < end; i += team.size) {
    all.peak = Higher<Pass>(all.peak, summaries[i].peak);
  }
  all.peak = TeamPeak<Pass>(team, all.peak, shared);
#pragma unroll 1
  for (int64_t i = seat.rank; i < end; i += team.size) {
    all.sums = all.sums + Pass::Rebase(summaries[i].sums, summaries[i].peak, all.peak);
  }
  all.sums = TeamSums(team, all.sums, shared);
  if (!exists || seat.rank != 0) return;
  if constexpr (Pass::kMaps) {
    summaries[0] = all;
  } else {
    WriteLoss<S>(work, grid, row, all);
  }
}

template <class Pass, class S, class Layout>
const char* LaunchRowsAs(const RowWork& work, void* stream) {
  constexpr bool kReadsTwice = Pass::kReduces && Pass::kMaps;
  const RowGrid grid = PlanRows(work, Layout::kPack, kRowSteps<Pass, Layout>, kReadsTwice);
  const int64_t rows = work.outer * work.inner;
  const auto launch = [&](Stage stage) {
    const int64_t blocks = CeilDiv(rows, grid.team.rows_per_block) * grid.pieces.value;
    return Launch<Pass::kReduces>(Rows<Pass, S, Layout>, blocks, grid.team.block, stream, work,
                                  grid, stage);
  };
  if constexpr (Pass::kReduces) {
    if (grid.pieces.value > 1) {
      if (grid.pieces.value * kSummarySize > work.scratch_size)
        return "the scratch buffer is too small for these rows";
      if (const char* error = launch(Stage::kSummarize)) return error;
      const char* error =
          Launch<true>(MergePieces<Pass, S>, CeilDiv(rows, grid.mergers.rows_per_block),
                       grid.mergers.block, stream, work, grid);
      return error != nullptr || !Pass::kMaps ? error : launch(Stage::kMapPiece);
    }
  }
  return launch(Stage::kWholeRow);
}

template <class Pass, class S>
const char* LaunchRows(const RowWork& work, void* stream) {
  if (RowsTakePacks(work, kPerVector<S>)) {
    return LaunchRowsAs<Pass, S, Contiguous<S>>(work, stream);
  }
  return LaunchRowsAs<Pass, S, Strided<S>>(work, stream);
}

}  // namespace jaxacts
