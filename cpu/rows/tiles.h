// Copies the strands of a tile out of an array, and back.
#pragma once

#include "cpu/lanes.h"
#include "cpu/rows/driver.h"
#include "cpu/streaming.h"
#include "ops/indexing.h"

namespace jaxacts {
namespace {

// Calls adjacent(element of the copy, element of the array) for each vector whose lanes are
// neighbours in the array, and apart(element of the copy, offset in the array, starts) for the
// rest.
template <int N>
JAXACTS_OP void ForVectors(const Tile& tile, auto adjacent, auto apart) {
  const int64_t strands = tile.strands, vectors = tile.vectors, step = tile.step,
                pitch = tile.pitch;
  int64_t in_copy[Tile::kMostLanes / N], in_array[Tile::kMostLanes / N], count = 0;
  for (int64_t strand = 0; strand < strands; ++strand) {
    int64_t starts[N];
    bool are_adjacent = true;
    for (int lane = 0; lane < N; ++lane) {
      starts[lane] = tile.starts[strand * N + lane];
      are_adjacent &= starts[lane] == starts[0] + lane;
    }
    in_copy[count] = strand * pitch, in_array[count] = starts[0], count += are_adjacent;
    for (int64_t v = 0; !are_adjacent && v < vectors; ++v) {
      apart(strand * pitch + v * N, v * step, starts);
    }
  }
  // In this order, neighbouring strands use up each line of the array at once.
  for (int64_t v = 0; count > 0 && v < vectors; ++v) {
    for (int64_t i = 0; i < count; ++i) adjacent(in_copy[i] + v * N, in_array[i] + v * step);
  }
}

// move(to, from) copies one vector.
template <int N, class To, class From>
JAXACTS_OP void GatherWith(To* to, const From* from, const Tile& tile, auto move) {
  typedef From Packed __attribute__((vector_size(N * sizeof(From))));
  ForVectors<N>(
      tile, [&](int64_t at, int64_t home) JAXACTS_INLINED { move(to + at, from + home); },
      [&](int64_t at, int64_t offset, const int64_t* starts) JAXACTS_INLINED {
        Packed packed{};
        if constexpr (std::same_as<From, float>) {
          packed =
              isa::Gather([&](int lane) JAXACTS_INLINED { return from[offset + starts[lane]]; });
        } else {
#pragma GCC unroll 16
          for (int lane = 0; lane < N; ++lane) packed[lane] = from[offset + starts[lane]];
        }
        move(to + at, reinterpret_cast<const From*>(&packed));
      });
}

JAXACTS_OP void Transpose(Vector (&square)[kLanes]) {
#pragma GCC unroll 4
  for (int done = 1; done < kLanes; done *= 2) {
    FloatPairs pairs[kLanes / 2];
#pragma GCC unroll 8
    for (int i = 0; i < kLanes / 2; ++i)
      pairs[i] = isa::Interleave(square[i].lanes, square[i + kLanes / 2].lanes);
#pragma GCC unroll 8
    for (int i = 0; i < kLanes / 2; ++i)
      square[2 * i] = pairs[i].first, square[2 * i + 1] = pairs[i].second;
  }
}

// Where each lane's elements follow each other in the array, a square of them is transposed at
// once. Calls move(element of the copy, offset in the array, starts) for each, if there is one. The
// last overlaps the one before it.
JAXACTS_OP bool ForSquares(const Tile& tile, auto move) {
  if (tile.step != 1 || tile.vectors < kLanes) return false;
  for (int64_t strand = 0; strand < tile.strands; ++strand) {
    for (int64_t next = 0; next < tile.vectors; next += kLanes) {
      const int64_t v = Smaller(next, tile.vectors - kLanes);
      move(strand * tile.pitch + v * kLanes, v, tile.starts + strand * kLanes);
    }
  }
  return true;
}

template <Dtype kDtype>
struct TileCopies {
  using L = Lanes<kDtype>;
  using Wide = WideLanes<kDtype>;
  using S = typename L::Stored;
  using Number = typename L::Number;
  static constexpr int N = L::kCount;

  static void Gather(void* to, const void* from, const Tile& tile) {
    if constexpr (N > 1) {
      const auto move = [&](int64_t at, int64_t offset, const int64_t* starts) JAXACTS_INLINED {
        Vector square[N];
#pragma GCC unroll 16
        for (int i = 0; i < N; ++i)
          square[i] = L::Load(static_cast<const S*>(from) + offset + starts[i]);
        Transpose(square);
#pragma GCC unroll 16
        for (int i = 0; i < N; ++i) Wide::Store(static_cast<Number*>(to) + at + i * N, square[i]);
      };
      if (ForSquares(tile, move)) return;
    }
    GatherWith<N>(static_cast<Number*>(to), static_cast<const S*>(from), tile,
                  [](Number* to, const S* from)
                      JAXACTS_INLINED { Wide::Store(to, L::Load(from)); });
  }

  // Goes backward through the lanes, so that each is written after those that only repeat it.
  static void Scatter(void* array, const void* copy, const Tile& tile) {
    S* const to = static_cast<S*>(array);
    const Number* const from = static_cast<const Number*>(copy);
    if constexpr (N > 1) {
      const auto move = [&](int64_t at, int64_t offset, const int64_t* starts) JAXACTS_INLINED {
        Vector square[N];
#pragma GCC unroll 16
        for (int i = 0; i < N; ++i) square[i] = Wide::Load(from + at + i * N);
        Transpose(square);
#pragma GCC unroll 16
        for (int i = N - 1; i >= 0; --i) L::Store(to + offset + starts[i], square[i]);
      };
      if (ForSquares(tile, move)) return;
    }
    const bool streams = tile.streams;
    ForVectors<N>(
        tile,
        [&](int64_t at, int64_t home)
            JAXACTS_INLINED { L::Store(to + home, Wide::Load(from + at), streams); },
        [&](int64_t at, int64_t offset, const int64_t* starts) JAXACTS_INLINED {
          S values[N];
          L::Store(values, Wide::Load(from + at));
#pragma GCC unroll 16
          for (int lane = N - 1; lane >= 0; --lane) to[offset + starts[lane]] = values[lane];
        });
  }
};

template <int N>
void GatherFlags(void* to, const void* from, const Tile& tile) {
  GatherWith<N>(static_cast<uint8_t*>(to), static_cast<const uint8_t*>(from), tile,
                [](uint8_t* to, const uint8_t* from) JAXACTS_INLINED { memcpy(to, from, N); });
}

}  // namespace
}  // namespace jaxacts
