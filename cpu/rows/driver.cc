#include "cpu/rows/driver.h"

#include <algorithm>
#include <bit>
#include <memory>

#include "cpu/parallel.h"
#include "cpu/streaming.h"
#include "ops/indexing.h"

namespace jaxacts {
namespace {

// Memory for one task, which is null if none is asked for. A little is taken from the stack, since
// the heap may hand out lines that are in another core's cache.
class Room {
 public:
  explicit Room(int64_t bytes)
      : heap_(bytes > kOnStack ? new char[bytes + kLineBytes] : nullptr),
        start_(heap_ || bytes == 0 ? heap_.get() : stack_) {}
  char* At(int64_t bytes) const { return Advance(start_, -uintptr_t(start_) % kLineBytes + bytes); }

 private:
  static constexpr int64_t kOnStack = 20 << 10;
  char stack_[kOnStack + kLineBytes];
  const std::unique_ptr<char[]> heap_;
  char* const start_;
};

int WideBytes(const StrandKernel& kernel) { return std::max(kernel.element_bytes, 4); }

// Those of a longer strand would not stay in the second cache.
bool KeepsWeights(const StrandKernel& kernel, int64_t elements) {
  return kernel.keeps_weights && elements <= 1 << 16;
}

Room RoomForWeights(const StrandKernel& kernel, int64_t elements) {
  return Room(KeepsWeights(kernel, elements) * (elements + kernel.group) * WideBytes(kernel));
}

// Whether to stream rows that are no whole number of groups. Their last sweep shifts its groups,
// which then fit neither flags nor kept weights. In 16 bits, the weights are worth more.
bool IsWorthSkewing(const StrandKernel& kernel, const RowWork& work) {
  return work.length * kernel.element_bytes >= kFewestSkewedBytes && !work.where &&
         (kernel.element_bytes > 2 || !KeepsWeights(kernel, work.length));
}

void SweepWhereTheyLie(const StrandKernel& kernel, const RowWork& work, void* pool) {
  const int64_t bytes = work.length * kernel.element_bytes;
  const int64_t per_task = CeilDiv(kTaskElements, work.length);
  const int64_t lead = std::max<int64_t>(bytes, 2048);  // The next row, unless that is too late.
  const bool is_skewed = work.length % kernel.group != 0;
  const bool streams = work.out && StartsLine(work.out) &&
                       (!is_skewed || IsWorthSkewing(kernel, work)) &&
                       IsWorthStreaming(work.out, work.outer * bytes, {work.x, work.second});
  ParallelFor(pool, CeilDiv(work.outer, per_task), work.outer * work.length, [&](int64_t task) {
    const Room weights = RoomForWeights(kernel, work.length);
    Strand strand{.rows = 1, .interleaved = 1, .streams = streams};
    if (!(streams && is_skewed)) strand.weights = weights.At(0);
    const int64_t end = Smaller(work.outer, (task + 1) * per_task);
    const int64_t count = work.where ? 1 : end - task * per_task;
    for (int64_t row = task * per_task; row < end; row += count) {
      strand.first_row = row;
      strand.x = Advance(work.x, row * bytes);
      strand.second = Advance(work.second, row * bytes);
      strand.out = Advance(work.out, row * bytes);
      if (work.where) strand.where = work.where + BroadcastOffset(work.where_rows, row);
      strand.ahead = {Advance(strand.x, lead), Advance(strand.second, lead),
                      streams ? strand.x : Advance(strand.out, Smaller(lead, 4096)),
                      kernel.group * kernel.element_bytes};
      kernel.sweep_stored(kernel.pass, work, strand, count);
    }
    if (streams) EndStreaming();
  });
}

class CopyingDriver {
 public:
  CopyingDriver(const StrandKernel& kernel, const RowWork& work)
      : kernel_(kernel),
        work_(work),
        size_(WideBytes(kernel)),
        interleaved_(Interleaves() ? kernel.lanes : 1),
        // One more line keeps the strands out of each other's sets in the cache.
        pitch_(CeilDiv(work.length * interleaved_, kernel.group) * kernel.group + kLineBytes / 4),
        strands_(StrandsPerTile()),
        streams_(Streams()),
        starts_{
            2, {MakeDivisor(work.inner), MakeDivisor(work.outer)}, {1, work.length * work.inner}} {
    if (work.inner == 1) starts_ = {1, {starts_.sizes[1]}, {work.length}};
  }

  void Run(void* pool) const {
    const int64_t rows = work_.outer * work_.inner, per_tile = strands_ * interleaved_;
    const int64_t per_task = CeilDiv(kTaskElements, per_tile * work_.length) * per_tile;
    ParallelFor(pool, CeilDiv(rows, per_task), rows * work_.length, [&](int64_t task) {
      const int64_t end = Smaller(rows, (task + 1) * per_task);
      const Copies copies = RoomFor(strands_);
      for (int64_t first = task * per_task; first < end; first += per_tile) {
        GatherTile(first, Smaller(per_tile, end - first), copies);
        FinishTile(first, Smaller(per_tile, end - first), copies);
      }
      if (streams_) EndStreaming();
    });
  }

  struct Copies {
    Room x, second, where, weights;
  };

  Copies RoomFor(int64_t strands) const {
    const int64_t elements = strands * pitch_;
    return {Room(elements * size_), Room(work_.second ? elements * size_ : 0),
            Room(work_.where ? elements : 0), RoomForWeights(kernel_, work_.length * interleaved_)};
  }

  // A tile is gathered, and then swept and scattered.
  void GatherTile(int64_t first, int64_t rows, const Copies& copies) const {
    ForTiles(starts_, work_.inner, first, rows, [&](const Tile& tile, int64_t done) {
      kernel_.gather(copies.x.At(done * size_), work_.x, tile);
      if (work_.second) kernel_.gather(copies.second.At(done * size_), work_.second, tile);
    });
    if (work_.where) {
      ForTiles(work_.where_rows, work_.where_stride, first, rows,
               [&](const Tile& tile, int64_t done) {
                 kernel_.gather_flags(copies.where.At(done), work_.where, tile);
               });
    }
  }

  void FinishTile(int64_t first, int64_t rows, const Copies& copies) const {
    for (int64_t row = 0, at = 0; row < rows; row += interleaved_, at += pitch_) {
      char* const x = copies.x.At(at * size_);
      kernel_.sweep_copy(
          kernel_.pass, work_,
          {x, copies.second.At(at * size_), x, reinterpret_cast<uint8_t*>(copies.where.At(at)),
           copies.weights.At(0), AheadOf(first + row), first + row,
           int(Smaller(interleaved_, rows - row)), interleaved_},
          1);
    }
    if (!work_.out) return;
    ForTiles(starts_, work_.inner, first, rows, [&](const Tile& tile, int64_t done) {
      kernel_.scatter(work_.out, copies.x.At(done * size_), tile);
    });
  }

 private:
  // A few very long rows are not, since their copy would be several times their size.
  bool Interleaves() const {
    if (work_.inner == 1) return work_.length < kernel_.group;
    return work_.inner >= kernel_.lanes || work_.length <= 1 << 16;
  }

  // What fits the first cache, but on an inner axis enough rows to use whole lines, within 4 MiB.
  int64_t StrandsPerTile() const {
    const int64_t for_lines = work_.inner > 1 ? Smaller(32 / interleaved_, (1 << 20) / pitch_) : 0;
    return std::bit_floor(std::clamp<uint64_t>(std::max(4400 / pitch_, for_lines), 1,
                                               Tile::kMostLanes / kernel_.lanes));
  }

  // Only if every tile is made of whole lines.
  bool Streams() const {
    const int64_t size = kernel_.element_bytes,
                  bytes = work_.outer * work_.length * work_.inner * size;
    return work_.out && StartsLine(work_.out) && work_.inner * size % kLineBytes == 0 &&
           strands_ * interleaved_ * size % kLineBytes == 0 && interleaved_ > 1 &&
           IsWorthStreaming(work_.out, bytes, {work_.x, work_.second});
  }

  // A strand's share of the next step along the outer axis, or if the caches cannot hold that, of
  // the next tile. Memory is quickest in order.
  Ahead AheadOf(int64_t row) const {
    const int64_t inner = work_.inner, length = work_.length, group = kernel_.group;
    row += strands_ * interleaved_;
    int64_t start = (row + inner - 1) * length, step = group;
    if (inner > group && inner * length > 1 << 14) {
      start = BroadcastOffset(starts_, row - row % group) + row % group * length / group * inner;
      step = inner;
    }
    start *= kernel_.element_bytes;
    return {Advance(work_.x, start), Advance(work_.second, start),
            Advance(streams_ ? work_.x : work_.out, start), step * kernel_.element_bytes};
  }

  // Calls copy(tile, elements before it in each strand) until the rows are covered. A lane that is
  // left over repeats an earlier one.
  void ForTiles(const Broadcast& starts, int64_t stride, int64_t first, int64_t rows,
                auto copy) const {
    const int64_t lanes = kernel_.lanes, length = work_.length;
    Tile tile;
    tile.strands = CeilDiv(rows, interleaved_), tile.pitch = pitch_, tile.streams = streams_;
    if (interleaved_ > 1) {
      FindStarts(starts, first, rows, tile.starts);
      std::fill(tile.starts + rows, tile.starts + tile.strands * lanes, tile.starts[rows - 1]);
      tile.vectors = length, tile.step = stride;
      return copy(tile, 0);
    }
    for (int64_t done = 0; done < length; done += tile.vectors * lanes) {
      tile.vectors = std::max<int64_t>((length - done) / lanes, 1), tile.step = lanes * stride;
      for (int64_t row = 0; row < rows; ++row) {
        const int64_t start = BroadcastOffset(starts, first + row);
        for (int lane = 0; lane < lanes; ++lane) {
          tile.starts[row * lanes + lane] = start + Smaller(done + lane, length - 1) * stride;
        }
      }
      copy(tile, done);
    }
  }

  // Divides only where the innermost axis starts again.
  static void FindStarts(const Broadcast& broadcast, int64_t first, int64_t rows, int64_t* starts) {
    for (int64_t row = 0; row < rows;) {
      const int64_t along = Divide(first + row, broadcast.sizes[0]).remainder;
      const int64_t end = Smaller(rows, row + broadcast.sizes[0].value - along);
      int64_t start = BroadcastOffset(broadcast, first + row);
      for (; row < end; ++row, start += broadcast.strides[0]) starts[row] = start;
    }
  }

  const StrandKernel& kernel_;
  const RowWork& work_;
  const int size_, interleaved_;
  const int64_t pitch_, strands_;
  const bool streams_;
  Broadcast starts_;
};

// A stride of half a page would put a long row into two sets of the first cache.
bool SuitsStridedSweeps(const StrandKernel& kernel, const RowWork& work) {
  const bool collides = work.inner * kernel.element_bytes % 2048 == 0 && work.length > 16;
  return kernel.sweep_strided && !work.where && !collides && work.inner >= kernel.lanes;
}

// Rows that fill no whole vector share one with their neighbours. It is copied before those are
// swept, since their results may take the place of their inputs.
void SweepStrided(const StrandKernel& kernel, const RowWork& work, void* pool) {
  constexpr int kLead = 2 * kLineBytes;
  const int lanes = kernel.lanes;
  const int64_t inner = work.inner, size = kernel.element_bytes, across = inner / lanes;
  const int64_t vectors = work.outer * across, per_line = CeilDiv(kLineBytes, lanes * size);
  const int64_t per_task = CeilDiv(kTaskElements, per_line * lanes * work.length) * per_line;
  const CopyingDriver copier(kernel, work);
  ParallelFor(pool, CeilDiv(vectors, per_task), vectors * lanes * work.length, [&](int64_t task) {
    const auto copies = copier.RoomFor(inner % lanes != 0);
    Strand strand{.weights = copies.weights.At(0), .rows = lanes, .interleaved = lanes};
    const int64_t end = Smaller(vectors, (task + 1) * per_task);
    for (int64_t vector = task * per_task, count; vector < end; vector += count) {
      const int64_t outer = vector / across, along = vector % across;
      count = Smaller(end - vector, across - along);
      const bool has_rest = along + count == across && inner % lanes != 0;
      const int64_t last = (outer + 1) * inner - lanes;
      if (has_rest) copier.GatherTile(last, lanes, copies);
      const int64_t start = (outer * work.length * inner + along * lanes) * size;
      strand.first_row = outer * inner + along * lanes;
      strand.x = Advance(work.x, start);
      strand.second = Advance(work.second, start);
      strand.out = Advance(work.out, start);
      strand.ahead = {Advance(strand.x, kLead), Advance(strand.second, kLead),
                      Advance(strand.out, kLead), kernel.group / lanes * inner * size};
      kernel.sweep_strided(kernel.pass, work, strand, count);
      if (has_rest) copier.FinishTile(last, lanes, copies);
    }
  });
}

}  // namespace

void DriveRows(const StrandKernel& kernel, const RowWork& work, void* pool) {
  const bool are_strands =
      work.inner == 1 && work.length >= kernel.group && (!work.where || work.where_stride == 1);
  if (kernel.sweep_stored && are_strands) return SweepWhereTheyLie(kernel, work, pool);
  if (SuitsStridedSweeps(kernel, work)) return SweepStrided(kernel, work, pool);
  CopyingDriver(kernel, work).Run(pool);
}

}  // namespace jaxacts
