// Copies the strands of a tile out of an array, and back.
#pragma once

#include "cpu/lanes.h"
#include "cpu/rows/driver.h"
#include "cpu/streaming.h"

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
#pragma GCC unroll 16
        for (int lane = 0; lane < N; ++lane) packed[lane] = from[offset + starts[lane]];
        move(to + at, reinterpret_cast<const From*>(&packed));
      });
}

template <Dtype kDtype>
struct TileCopies {
  using L = Lanes<kDtype>;
  using Wide = WideLanes<kDtype>;
  using S = typename L::Stored;
  using Number = typename L::Number;
  static constexpr int N = L::kCount;

  static void Gather(void* to, const void* from, const Tile& tile) {
    GatherWith<N>(static_cast<Number*>(to), static_cast<const S*>(from), tile,
                  [](Number* to, const S* from)
                      JAXACTS_INLINED { Wide::Store(to, L::Load(from)); });
  }

  static void Scatter(void* array, const void* copy, const Tile& tile) {
    S* const to = static_cast<S*>(array);
    const Number* const from = static_cast<const Number*>(copy);
    const bool streams = tile.streams;
    ForVectors<N>(
        tile,
        [&](int64_t at, int64_t home)
            JAXACTS_INLINED { L::Store(to + home, Wide::Load(from + at), streams); },
        [&](int64_t at, int64_t offset, const int64_t* starts) JAXACTS_INLINED {
          S values[N];
          L::Store(values, Wide::Load(from + at));
      // Backward, so that a lane is written after those that only repeat it.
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
