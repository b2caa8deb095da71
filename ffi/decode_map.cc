// The elementwise calls.
#include <algorithm>
#include <utility>

#include "ffi/call.h"

namespace jaxacts {
namespace {

// In the order of their names in DecodeMap.
enum class Form { kPlain, kGated, kBias, kSlope, kPacked, kPackedBias, kGlu };

bool IsPacked(Form form) { return form >= Form::kPacked; }

MapSignature SignatureOf(Form form, Direction direction, Save save) {
  const bool biased = form == Form::kBias || form == Form::kPackedBias;
  return {direction,
          direction == Direction::kForward && save == Save::kOutput ? Save::kInput : save,
          form == Form::kGated || IsPacked(form) ? 2 : 1,
          biased                 ? Columns::kBias
          : form == Form::kSlope ? Columns::kParameter
                                 : Columns::kNone};
}

const MapKernel& Find(std::string_view function, MapSignature signature, Dtype dtype) {
  const auto [begin, end] = Kernels().maps.equal_range(function);
  if (begin == end) throw BadCall("unknown function '" + std::string(function) + "'");
  for (auto entry = begin; entry != end; ++entry) {
    if (entry->second.signature == signature && entry->second.dtype == dtype) return entry->second;
  }
  throw BadCall(std::string(function) + " has no kernel for this direction, form and save");
}

// Points both entries at the halves of a packed array, the gate first.
template <class Pointer>
void SplitHalves(Pointer (&halves)[2], int64_t half_bytes, Form form) {
  halves[1] = reinterpret_cast<Pointer>(reinterpret_cast<uintptr_t>(halves[0]) + half_bytes);
  if (form == Form::kGlu) std::swap(halves[0], halves[1]);
}

}  // namespace

Job<MapWork> DecodeMap(Call& call, Direction direction) {
  const auto function = call.Attribute<std::string_view>("function");
  const auto form = Form(
      call.Choice("form", {"plain", "gated", "bias", "slope", "packed", "packed_bias", "glu"}));
  const auto save = Save(call.Choice("save", {"input", "output", "mask"}));
  const MapSignature signature = SignatureOf(form, direction, save);
  const Buffer x = call.NextOperand("x");
  const MapKernel& kernel = Find(function, signature, KernelDtype(x.dtype));
  const bool backward = direction == Direction::kBackward;
  const bool has_columns = signature.columns != Columns::kNone;
  const size_t rank = x.dims.size();

  MapWork work;
  work.parameters = call.Parameters(function, kernel.parameters);

  Dims y_dims = x.dims;
  size_t row_axis = 0;
  work.width = Product(x.dims, 0, rank);
  if (form >= Form::kBias) {
    row_axis = call.Attribute<int64_t>("axis");
    work.halves = IsPacked(form) ? 2 : 1;
    if (rank < 3 || row_axis > rank - 3 || x.dims[row_axis + 1] != work.halves) {
      throw BadCall("x must have rows at 'axis', then " + std::to_string(work.halves) +
                    " halves, then columns");
    }
    work.groups = Product(x.dims, 0, row_axis);
    work.rows = x.dims[row_axis];
    work.width = Product(x.dims, row_axis + 2, rank);
    y_dims[row_axis + 1] = 1;
  }
  Dims mask_dims;
  if (save == Save::kMask) {
    if (rank == 0) throw BadCall("x needs at least one axis to have a mask");
    work.mask_run = x.dims.back();
    mask_dims = With(y_dims, rank - 1, (work.mask_run + 7) / 8);
  }

  work.x[0] = x.data;
  if (form == Form::kGated) work.x[1] = call.Operand("up", x.dtype, x.dims);
  if (has_columns && (!backward || save == Save::kInput)) {
    work.columns = call.Operand("columns", Arithmetic(x.dtype), With(x.dims, row_axis, 1));
  }
  if (backward) {
    if (save == Save::kMask)
      work.mask = static_cast<uint8_t*>(call.Operand("mask", ffi::U8, mask_dims));
    work.dy = call.Operand("dy", x.dtype, y_dims);
    work.dx[0] = call.Result("dx", x.dtype, x.dims);
    if (form == Form::kGated) work.dx[1] = call.Result("dup", x.dtype, x.dims);
    if (has_columns) {
      const Buffer sums = call.NextResult("sums");
      if (sums.dims.size() == rank) work.slots = std::max<int64_t>(1, sums.dims[row_axis]);
      Expect(sums, "sums", Arithmetic(x.dtype), With(x.dims, row_axis, work.rows ? work.slots : 0));
      work.sums = sums.data;
    }
  } else {
    work.y = call.Result("y", x.dtype, y_dims);
    if (save == Save::kMask)
      work.mask = static_cast<uint8_t*>(call.Result("mask", ffi::U8, mask_dims));
  }
  call.ExpectNoMore();

  if (IsPacked(form)) {
    const int64_t half_bytes = work.width * ffi::ByteWidth(x.dtype);
    SplitHalves(work.x, half_bytes, form);
    if (backward) SplitHalves(work.dx, half_bytes, form);
  }
  return {Product(x.dims, 0, rank) ? kernel.run : nullptr, work};
}

}  // namespace jaxacts
