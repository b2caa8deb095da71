#include "cpu/widened.h"

#include <memory>
#include <vector>

#include "cpu/parallel.h"
#include "ops/indexing.h"

namespace jaxacts {
namespace {

struct WidenedKernel {
  const SpanKernel& wide;
  Conversions conversions;
};

void RunWidened(const void* erased, const Span& whole, int64_t length) {
  constexpr int64_t kPiece =
      256;  // So short that the loads of one overlap the arithmetic before it.
  const auto& [kernel, conversions] = *static_cast<const WidenedKernel*>(erased);
  alignas(64) float inputs[3][kPiece], results[4][kPiece];
  for (int64_t done = 0; done < length; done += kPiece) {
    const int64_t count = Smaller(kPiece, length - done);
    Span span = After(whole, done, sizeof(uint16_t), kernel.signature.mask_bits);
    span.streams[0] = span.streams[1] = false;
    const void** read[] = {&span.x[0], &span.x[1], &span.dy};
    for (int i = 0; i < 3; ++i) {
      if (*read[i] == nullptr) continue;
      conversions.widen(inputs[i], static_cast<const uint16_t*>(*read[i]), count);
      *read[i] = inputs[i];
    }
    void **written[] = {&span.y, &span.kept, &span.dx[0], &span.dx[1]}, *homes[4];
    for (int i = 0; i < 4; ++i) {
      if ((homes[i] = *written[i])) *written[i] = results[i];
    }
    kernel.run(kernel.pass, span, count);
    for (int i = 0; i < 4; ++i) {
      if (homes[i]) conversions.narrow(static_cast<uint16_t*>(homes[i]), results[i], count);
    }
  }
}

// Neighbouring rows of a call, as a call of their own: some whole steps along the outer axis, or a
// part of one.
class Slab {
 public:
  Slab(const RowWork& whole, int64_t outer, int64_t column, int64_t outers, int64_t columns)
      : work(whole),
        whole_(whole),
        first_row_(outer * whole.inner + column),
        start_(outer * whole.length * whole.inner + column),
        size_(outers * whole.length * columns),
        run_(columns == whole.inner ? size_ : columns) {
    work.outer = outers;
    work.inner = columns;
    for (int i = 0; i < kMaxPerRowArrays; ++i) {  // A position is as wide as a float.
      if (work.operands[i])
        work.operands[i] = static_cast<const float*>(work.operands[i]) + first_row_;
      if (work.results[i]) work.results[i] = static_cast<float*>(work.results[i]) + first_row_;
    }
    if (work.where) CopyFlags();
  }

  std::unique_ptr<float[]> Widen(const void* array, Conversions conversions) const {
    if (array == nullptr) return nullptr;
    std::unique_ptr<float[]> copy(new float[size_]);
    for (int64_t at = 0; at < size_; at += run_) {
      conversions.widen(&copy[at], static_cast<const uint16_t*>(array) + Home(at), run_);
    }
    return copy;
  }

  void Narrow(void* array, const float* copy, Conversions conversions) const {
    for (int64_t at = 0; at < size_; at += run_) {
      conversions.narrow(static_cast<uint16_t*>(array) + Home(at), copy + at, run_);
    }
  }

  RowWork work;

 private:
  int64_t Home(int64_t at) const { return start_ + at / run_ * whole_.inner; }

  void CopyFlags() {
    const int64_t inner = work.inner, length = work.length;
    flags_.resize(size_);
    for (int64_t row = 0; row < work.outer * inner; ++row) {
      const uint8_t* from = whole_.where + BroadcastOffset(whole_.where_rows, first_row_ + row);
      uint8_t* to = &flags_[row / inner * length * inner + row % inner];
      for (int64_t i = 0; i < length; ++i) to[i * inner] = from[i * whole_.where_stride];
    }
    work.where = flags_.data();
    work.where_stride = inner;
    work.where_rows = {2, {MakeDivisor(inner), MakeDivisor(work.outer)}, {1, length * inner}};
  }

  const RowWork& whole_;
  const int64_t first_row_, start_, size_, run_;
  std::vector<uint8_t> flags_;
};

}  // namespace

void DriveWidened(const SpanKernel& kernel, Conversions conversions, const MapWork& work,
                  void* pool) {
  const WidenedKernel widened{kernel, conversions};
  DriveMap({RunWidened, &widened, sizeof(uint16_t), kernel.signature}, work, pool);
}

void SweepWidened(void (*sweep)(const void*, const RowWork&, void*), const void* pass,
                  Conversions conversions, const RowWork& work, void* pool) {
  constexpr int64_t kMostColumns = 32, kSlabElements = 8192;
  const int64_t columns = Smaller(work.inner, kMostColumns), across = CeilDiv(work.inner, columns);
  const int64_t outers = across > 1 ? 1 : CeilDiv(kSlabElements, work.length * columns);
  const int64_t elements = work.outer * work.length * work.inner;
  ParallelFor(pool, CeilDiv(work.outer, outers) * across, elements, [&](int64_t task) {
    const int64_t outer = task / across * outers, column = task % across * columns;
    Slab slab(work, outer, column, Smaller(outers, work.outer - outer),
              Smaller(columns, work.inner - column));
    const auto x = slab.Widen(work.x, conversions), second = slab.Widen(work.second, conversions);
    slab.work.x = x.get();
    slab.work.second = second.get();
    if (work.out) slab.work.out = x.get();
    sweep(pass, slab.work, nullptr);
    if (work.out) slab.Narrow(work.out, x.get(), conversions);
  });
}

}  // namespace jaxacts
