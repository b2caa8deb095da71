#include "tests/native/sanitizer/checks.h"

#include <sanitizer/asan_interface.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

namespace jaxacts {
namespace {

// The buffers of one run. Misaligned ones start one element past a 16-byte boundary.
class Arena {
 public:
  explicit Arena(bool misaligned) : misaligned_(misaligned) {}
  ~Arena() { std::for_each(blocks_.begin(), blocks_.end(), std::free); }

  // Bytes that make finite numbers of either sign in every float format, or flags.
  void* Input(int64_t count, int size, unsigned keep = 0xbf) {
    auto* bytes = static_cast<uint8_t*>(Allocate(count, size));
    for (int64_t i = 0; i < count * size; ++i) {
      seed_ = seed_ * 1664525 + 1013904223;
      bytes[i] = (seed_ >> 24 | 0x3c) & keep;
    }
    return bytes;
  }

  // The two runs start from different bytes, so one that is never written shows as a difference.
  void* Output(int64_t count, int size) {
    void* data = std::memset(Allocate(count, size), misaligned_ ? 0x55 : 0xfe, count * size);
    outputs_.emplace_back(static_cast<const char*>(data), count * size);
    return data;
  }

  void* Allocate(int64_t count, int size) {
    const int skipped = misaligned_ ? size : 0;
    blocks_.push_back(std::malloc(skipped + count * size));
    ASAN_POISON_MEMORY_REGION(blocks_.back(), skipped);
    return static_cast<char*>(blocks_.back()) + skipped;
  }

  std::vector<std::string> Results() const { return {outputs_.begin(), outputs_.end()}; }

 private:
  bool misaligned_;
  uint32_t seed_ = 1;
  std::vector<void*> blocks_;
  std::vector<std::string_view> outputs_;
};

int ElementSize(Dtype dtype) { return dtype <= kFloat16 ? 2 : dtype == kFloat32 ? 4 : 8; }

constexpr double kParameters[] = {0.25, 0.75, 0.5, 1};
// In every float format this begins with a NaN that no kernel gives. All ones is one that some do.
constexpr std::string_view kUnwritten = "\xfe\xff\xfe\xff\xfe\xff\xfe\xff";

struct MapShape {
  int64_t groups, rows, width, mask_run;
  bool packs = true;  // Whether gate and up share an array, if there are several rows.
};

// With `in_place`, each result that can takes the buffer of an operand.
std::vector<std::string> RunMap(const MapKernel& kernel, MapShape shape, bool misaligned,
                                bool in_place = false) {
  const MapSignature signature = kernel.signature;
  const int size = ElementSize(kernel.dtype), wide = std::max(size, 4), arity = signature.arity;
  const bool backward = signature.direction == Direction::kBackward;
  const bool masked = signature.save == Save::kMask,
             has_columns = signature.columns != Columns::kNone;
  const bool from_output = backward && signature.save != Save::kInput;
  const bool packed = arity == 2 && shape.packs && shape.rows > 1;
  const int64_t count = shape.groups * shape.rows * shape.width;
  Arena arena(misaligned);
  MapWork work{.width = count, .mask_run = masked ? shape.mask_run : 8, .parameters = kParameters};
  if (has_columns || packed) {
    work.groups = shape.groups, work.rows = shape.rows, work.width = shape.width;
    work.halves = 1 + packed;
  }
  const auto input = [&](int64_t n, int each) { return arena.Input(n, each); };
  const auto output = [&](int64_t n, int each) { return arena.Output(n, each); };
  // One array for each input, or one that has both as its halves.
  const auto fill = [&](auto& arrays, auto make, int64_t n, int each, bool is_packed) {
    char* first = static_cast<char*>(make(n << is_packed, each));
    arrays[0] = first;
    if (arity == 2) arrays[1] = is_packed ? first + work.width * each : make(n, each);
  };
  const auto overwrite = [&](auto& operand, void* result) {
    if (in_place && !packed) operand = std::memcpy(result, operand, count * size);
  };
  fill(work.x, input, count, size, packed && !from_output);
  if (backward) {
    work.dy = arena.Input(count, size);
    fill(work.dx, output, count, size, packed);
    overwrite(work.dy, work.dx[arity - 1]);
    if (arity == 2) overwrite(work.x[0], work.dx[0]);
  } else {
    work.y = arena.Output(count, size);
    if (masked && arity == 2) {
      // Gates of zero, which the kernel replaces.
      for (int64_t i = 0; i < count; i += 37) {
        std::memset(static_cast<char*>(const_cast<void*>(work.x[0])) + i * size, 0, size);
      }
      work.kept = arena.Output(count, size);
      overwrite(work.x[0], work.kept);
    }
  }
  if (masked) {
    const int64_t words = count / shape.mask_run * ((shape.mask_run + 7) / 8);
    const int each = signature.mask_bits;
    work.mask = static_cast<uint8_t*>(backward ? input(words, each) : output(words, each));
  }
  if (has_columns) {
    fill(work.columns, input, work.groups * work.width, wide, packed);
    // Five rows leave the last of four slots empty.
    if (backward)
      work.slots = 4, fill(work.sums, output, 4 * work.groups * work.width, wide, packed);
  }
  Require(kernel.run(work, nullptr) == nullptr, kernel.function, "the launch failed");
  return arena.Results();
}

void RunRows(const RowKernel& kernel, std::array<int64_t, 3> shape, bool misaligned,
             bool has_where) {
  const RowSignature& signature = kernel.signature;
  const int size = ElementSize(kernel.dtype), wide = std::max(size, 4);
  const auto [outer, length, inner] = shape;
  const int64_t rows = outer * inner, count = rows * length;
  Arena arena(misaligned);
  RowWork work{.x = arena.Input(count, size),
               .outer = outer,
               .length = length,
               .inner = inner,
               .parameters = kParameters};
  const auto output = [&](int64_t n, int each) {
    auto* bytes = static_cast<char*>(arena.Output(n, each));
    for (int64_t i = 0; i < n; ++i) kUnwritten.copy(bytes + i * each, each);
    return bytes;
  };
  if (signature.out) work.out = output(count, size);
  if (signature.second) work.second = arena.Input(count, size);
  work.scratch_size = 4 * (length / (inner == 1 ? 2048 : 256) + 2);
  work.scratch = arena.Allocate(rows * work.scratch_size, wide);
  if (has_where) {  // One flag for each position, shared by all rows.
    work.where = static_cast<const uint8_t*>(arena.Input(length, 1, 1));
    work.where_stride = 1;
  }
  auto* positions = static_cast<int32_t*>(arena.Allocate(rows, 4));
  const int32_t choices[] = {int32_t(length - 1), int32_t(length), INT32_MIN, 0, -1, INT32_MAX};
  for (int64_t row = 0; row < rows; ++row) positions[row] = choices[row % 6];
  for (int i = 0; i < kMaxPerRowArrays; ++i) {
    const auto [name, is_position] = signature.operands[i];
    if (name) work.operands[i] = is_position ? positions : arena.Input(rows, wide);
    if (signature.results[i].name) work.results[i] = output(rows, wide);
  }
  Require(kernel.run(work, nullptr) == nullptr, kernel.function, "the launch failed");
  for (const std::string& result : arena.Results()) {
    const int each = int64_t(result.size()) == count * size ? size : wide;
    for (size_t at = 0; at < result.size(); at += each) {
      Require(result.compare(at, each, kUnwritten, 0, each) != 0, kernel.function,
              "an element was not written");
    }
  }
}

}  // namespace

void Require(bool holds, const char* function, const char* problem) {
  if (holds) return;
  std::fprintf(stderr, "%s: %s\n", function, problem);
  std::exit(1);
}

void CheckEveryKernel() {
  for (const auto& [function, kernel] : Kernels().maps) {
    for (MapShape shape : {MapShape{1, 1, 1, 1},
                           {1, 1, 4107, 4107},
                           {2, 5, 26, 13},
                           {2, 19, 40, 8},
                           {2, 19, 40, 8, false},
                           {1, 1, 1336, 8}}) {
      const auto results = RunMap(kernel, shape, false);
      Require(results == RunMap(kernel, shape, false, true), kernel.function,
              "working in place gives different bytes");
      Require(results == RunMap(kernel, shape, true), kernel.function,
              "aligned and misaligned buffers give different bytes");
    }
  }
  using Shape = std::array<int64_t, 3>;
  for (const auto& [function, kernel] : Kernels().rows) {
    int turn = 0;
    for (Shape shape : {Shape{7, 1, 1},
                        {7, 67, 1},
                        {5, 64, 1},
                        {3, 1024, 1},
                        {1, 20001, 1},
                        {1, 40003, 1},
                        {2, 5, 3},
                        {2, 5, 41},
                        {2, 3, 17},
                        {19, 21, 1},
                        {1, 301, 17},
                        {1, 601, 17}}) {
      RunRows(kernel, shape, false, ++turn % 2 == 0);
      if (shape[1] < 2000) RunRows(kernel, shape, true, turn % 2 == 1);
    }
  }
  std::printf("%zu kernels are clean\n", Kernels().maps.size() + Kernels().rows.size());
}

}  // namespace jaxacts
