// The CUDA kernels in the emulator.
#include <runtime.h>
#include <sys/mman.h>

#include <algorithm>
#include <string_view>

#include "tests/native/sanitizer/checks.h"

namespace jaxacts {
namespace {

// Address space for an array. Only the pages that the test touches take memory.
template <class T>
T* Reserve(int64_t count) {
  void* data = mmap(nullptr, count * sizeof(T), PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  Require(data != MAP_FAILED, "mmap", "no address space");
  return static_cast<T*>(data);
}

template <class Table, class Matches>
const auto& Bfloat16Kernel(const Table& table, std::string_view function, Matches matches) {
  const auto [begin, end] = table.equal_range(function);
  return std::find_if(
             begin, end,
             [&](auto& entry) { return entry.second.dtype == kBfloat16 && matches(entry.second); })
      ->second;
}

// Runs the first and last few blocks of each launcher's grid, and looks at the last element.
void CheckLargeOffsets(int64_t rows, int64_t width) {
  emulator::blocks_at_each_end = 64;
  const int64_t count = rows * width;
  auto* x = Reserve<__nv_bfloat16>(2 * count);
  auto* y = Reserve<__nv_bfloat16>(count);
  auto* mask = Reserve<uint8_t>(count);
  auto* bias = Reserve<float>(2 * width);
  x[count - 1] = x[2 * count - 1] = x[2 * count - 1 - width] = __nv_bfloat16(100.f);
  bias[width - 1] = 4;

  const auto last = [&](MapSignature signature, MapWork work) {
    work.x[0] = x, work.y = y;
    y[count - 1] = {};
    const auto matches = [&](const MapKernel& kernel) { return kernel.signature == signature; };
    Require(!Bfloat16Kernel(Kernels().maps, "silu", matches).run(work, nullptr), "silu",
            "no launch");
    return float(y[count - 1]);
  };
  Require(last({}, {.width = count}) == 100, "silu", "wrong last element");
  Require(last({.save = Save::kMask}, {.mask = mask, .width = count, .mask_run = width}) == 100 &&
              mask[rows * ((width + 7) / 8) - 1] >> (width - 1) % 8 == 1,
          "silu with a mask", "wrong last element");
  Require(
      last({.columns = Columns::kBias}, {.columns = {bias}, .rows = rows, .width = width}) == 104,
      "silu with a bias", "wrong last element");
  Require(
      last({.arity = 2}, {.x = {x, x + width}, .rows = rows, .width = width, .halves = 2}) == 9984,
      "swiglu", "wrong last element");  // 9984 is 10000 in bfloat16.

  emulator::blocks_at_each_end = 1;
  y[count - 1] = {};
  const auto forward = [](const RowKernel& kernel) {
    return kernel.signature.direction == Direction::kForward;
  };
  const RowWork work{.x = x, .out = y, .outer = rows, .length = width, .inner = 1};
  Require(!Bfloat16Kernel(Kernels().rows, "softmax", forward).run(work, nullptr), "softmax",
          "no launch");
  Require(float(y[count - 1]) == 1, "softmax", "wrong last element");
  std::printf("%lld elements are reached\n", static_cast<long long>(count));
}

}  // namespace
}  // namespace jaxacts

int main() {
  jaxacts::CheckEveryKernel();
  jaxacts::CheckLargeOffsets(74907, 28672);   // Past 2^31, in packs.
  jaxacts::CheckLargeOffsets(149901, 28671);  // Past 2^32, in singles.
}
