// The launcher of every elementwise pass: plain, with a bias, gated or with a learned parameter.
#pragma once

#include "cuda/launch.h"
#include "cuda/map_grid.h"
#include "cuda/pack.h"
#include "ops/indexing.h"
#include "ops/passes.h"

namespace jaxacts {

// Some rows of one group, at one pack or single.
struct Strip {
  int64_t group, tile, unit;
  int64_t first_row;  // Counted through all groups.
  int rows;

  // Thread `index` of those that share `units` packs or singles per row.
  JAXACTS_OP Strip(const MapWork& work, const MapGrid& grid, int64_t index, const Divisor& units) {
    const Division across = Divide(index, units), down = Divide(across.quotient, grid.tiles);
    tile = across.quotient;
    unit = across.remainder;
    group = down.quotient;
    first_row = group * work.rows + down.remainder * grid.tile_rows;
    rows = int(Smaller(grid.tile_rows, (group + 1) * work.rows - first_row));
  }
};

// N neighbouring columns of one thread: what it holds across rows, and how it maps one row.
template <class Pass, class S, int N>
class Mapper {
  using Traits = MapTraits<Pass::kSignature>;
  using T = Real<S>;
  static constexpr int kArity = Traits::kArity;

 public:
  // Offsets in x and dx, in y and dy, and in the mask.
  struct Place {
    int64_t x, y, mask;
  };

  struct Operands {
    Pack<S, N> x[kArity], dy;
    unsigned sides;
  };

  JAXACTS_OP Mapper(const Pass& pass, const MapWork& work) : pass_(pass), work_(work) {}

  JAXACTS_OP Operands Load(Place at) const {
    Operands in;
#pragma unroll
    for (int h = 0; h < kArity; ++h) in.x[h].Load(static_cast<const S*>(work_.x[h]) + at.x);
    if constexpr (Traits::kBackward) in.dy.Load(static_cast<const S*>(work_.dy) + at.y);
    in.sides = Traits::kBackward && Traits::kMasked ? work_.mask[at.mask] : 0;
    return in;
  }

  // `bit` is where the first element lies in its byte of the mask.
  JAXACTS_OP void Finish(const Operands& in, Place at, int bit = 0) {
    T results[Traits::kBackward ? kArity : 1][N];
    unsigned sides = 0;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      Element<T> e;
#pragma unroll
      for (int h = 0; h < kArity; ++h) {
        e.x[h] = in.x[h][i];
        if constexpr (Traits::kReadsColumns) e.column[h] = columns_[h][i];
      }
      if constexpr (Traits::kBackward) e.dy = in.dy[i];
      e.side = in.sides & 1u << (bit + i);
      pass_(e);
      if constexpr (Traits::kBackward) {
#pragma unroll
        for (int h = 0; h < kArity; ++h) {
          results[h][i] = e.dx[h];
          if constexpr (Traits::kSums) sums_[h][i] += e.summand[h];
        }
      } else {
        results[0][i] = e.y;
        if (e.side) sides |= 1u << (bit + i);
      }
    }
    if constexpr (Traits::kBackward) {
#pragma unroll
      for (int h = 0; h < kArity; ++h) Store(results[h], static_cast<S*>(work_.dx[h]) + at.x);
    } else {
      Store(results[0], static_cast<S*>(work_.y) + at.y);
      // One thread writes all the bits of a byte, lowest first.
      if constexpr (Traits::kMasked)
        work_.mask[at.mask] = bit ? work_.mask[at.mask] | sides : sides;
    }
  }

  // Maps a strip's rows at `column`, which has bit `bit` of byte `byte` in each row of the mask.
  JAXACTS_OP void Walk(const Strip& strip, int64_t column, int64_t mask_pitch, int64_t byte,
                       int bit) {
    const int64_t pitch = work_.halves * work_.width;
    if constexpr (Traits::kReadsColumns) {
      const T* columns = static_cast<const T*>(work_.columns) + strip.group * pitch + column;
#pragma unroll
      for (int h = 0; h < kArity; ++h) columns_[h].Load(columns + h * work_.width);
    }
    if (strip.rows > 0) {
      const int64_t row = strip.first_row;
      Place at{row * pitch + column, row * work_.width + column, row * mask_pitch + byte};
      // The next row's loads are in flight while this row is computed.
      Operands next = Load(at);
#pragma unroll 1
      for (int left = strip.rows; left > 0; --left) {
        const Operands in = next;
        const Place here = at;
        at = {at.x + pitch, at.y + work_.width, at.mask + mask_pitch};
        if (left > 1) next = Load(at);
        Finish(in, here, bit);
      }
    }
    if constexpr (Traits::kSums) {
      T* sums = static_cast<T*>(work_.sums) + strip.tile * pitch + column;
#pragma unroll
      for (int h = 0; h < kArity; ++h) Store(sums_[h], sums + h * work_.width);
    }
  }

 private:
  template <class To>
  static JAXACTS_OP void Store(const T (&values)[N], To* address) {
    Pack<To, N> pack;
    pack.Assign(values);
    pack.Store(address);
  }

  const Pass& pass_;
  const MapWork& work_;
  Pack<T, N> columns_[kArity];
  T sums_[kArity][N] = {};
};

template <class Pass, class S>
struct MapShape {
  using Traits = MapTraits<Pass::kSignature>;
  // With a mask, a thread owns a whole byte of it.
  static constexpr int kPack = Traits::kMasked ? 8 : kPerVector<S>;
  // Two 16-byte loads in flight per array. float64 is bound by arithmetic, and gains nothing.
  static constexpr int kUnroll = Traits::kFlat && kPack == kPerVector<S> && sizeof(S) < 8 ? 2 : 1;
};

template <class Pass, class S>
JAXACTS_OP void MapPacks(const Pass& pass, const MapWork& work, const MapGrid& grid) {
  using Shape = MapShape<Pass, S>;
  using Packs = Mapper<Pass, S, Shape::kPack>;
  Packs mapper(pass, work);
  // A warp takes kUnroll runs of 32 packs.
  const unsigned in_block = threadIdx.x + threadIdx.x / kWarp * kWarp * (Shape::kUnroll - 1);
  const int64_t first = uint64_t(blockIdx.x) * unsigned(grid.threads * Shape::kUnroll) + in_block;
  if constexpr (Shape::Traits::kFlat) {
    typename Packs::Operands in[Shape::kUnroll];
#pragma unroll
    for (int u = 0; u < Shape::kUnroll; ++u) {
      const int64_t pack = first + u * kWarp, at = pack * Shape::kPack;
      if (pack < grid.packs.value) in[u] = mapper.Load({at, at, pack});
    }
#pragma unroll
    for (int u = 0; u < Shape::kUnroll; ++u) {
      const int64_t pack = first + u * kWarp, at = pack * Shape::kPack;
      if (pack < grid.packs.value) mapper.Finish(in[u], {at, at, pack});
    }
  } else {
    const Strip strip(work, grid, first, grid.packs);
    if (strip.group < work.groups)
      mapper.Walk(strip, strip.unit * Shape::kPack, grid.mask_pitch, strip.unit, 0);
  }
}

template <class Pass, class S>
JAXACTS_OP void MapSingles(const Pass& pass, const MapWork& work, const MapGrid& grid) {
  using Traits = MapTraits<Pass::kSignature>;
  const int64_t index = (blockIdx.x - grid.pack_blocks) * grid.threads + threadIdx.x;
  if (index >= grid.single_threads) return;
  const Strip strip(work, grid, index, grid.singles);
  const int64_t unit = grid.first_single + (Traits::kFlat ? index : strip.unit);
  int64_t column = unit;
  int count = 1;
  if constexpr (Traits::kMasked) {
    const auto [run, byte] = Divide(unit, grid.run_bytes);
    column = run * work.mask_run + 8 * byte;
    count = int(Smaller(8, work.mask_run - 8 * byte));
  }
#pragma unroll 1
  for (int bit = 0; bit < count; ++bit, ++column) {
    Mapper<Pass, S, 1> mapper(pass, work);
    if constexpr (Traits::kFlat) {
      mapper.Finish(mapper.Load({column, column, unit}), {column, column, unit}, bit);
    } else {
      mapper.Walk(strip, column, grid.mask_pitch, unit, bit);
    }
  }
}

template <class Pass, class S>
__global__ void __launch_bounds__(kMaxMapThreads)
    Elementwise(const Pass pass, const MapWork work, const MapGrid grid) {
  if (blockIdx.x < grid.pack_blocks) {
    MapPacks<Pass, S>(pass, work, grid);
  } else {
    MapSingles<Pass, S>(pass, work, grid);
  }
}

template <class S, class Pass>
const char* LaunchMap(const Pass& pass, const MapWork& work, void* stream) {
  using Shape = MapShape<Pass, S>;
  const MapGrid grid =
      PlanMap(work, {Shape::kPack, Shape::kUnroll, Shape::Traits::kMasked, Shape::Traits::kSums});
  return Launch(Elementwise<Pass, S>, grid.blocks, grid.threads, stream, pass, work, grid);
}

}  // namespace jaxacts
