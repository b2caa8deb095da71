// The elementwise calls.
#include <algorithm>
#include <utility>

#include "ffi/call.h"

namespace jaxacts {
namespace {

// In the order of their names in DecodeMap.
enum class Form { kPlain, kGated, kBias, kSlope, kGatedBias, kPacked, kPackedBias, kGlu };

bool IsPacked(Form form) { return form >= Form::kPacked; }
bool IsPair(Form form) { return form == Form::kGated || form == Form::kGatedBias; }

MapSignature SignatureOf(Form form, Direction direction, Save save) {
  const bool biased = form == Form::kBias || form == Form::kGatedBias || form == Form::kPackedBias;
  return {direction,
          direction == Direction::kForward && save == Save::kOutput ? Save::kInput : save,
          IsPair(form) || IsPacked(form) ? 2 : 1,
          biased                 ? Columns::kBias
          : form == Form::kSlope ? Columns::kParameter
                                 : Columns::kNone};
}

const MapKernel& Find(std::string_view function, MapSignature signature, Dtype dtype) {
  const auto [begin, end] = Kernels().maps.equal_range(function);
  if (begin == end) throw BadCall("unknown function '" + std::string(function) + "'");
  for (auto entry = begin; entry != end; ++entry) {
    signature.mask_bits = entry->second.signature.mask_bits;
    if (entry->second.signature == signature && entry->second.dtype == dtype) return entry->second;
  }
  throw BadCall(std::string(function) + " has no kernel for this direction, form and save");
}

// Points both entries at the halves of a packed array, the gate first.
template <class Pointer>
void SplitHalves(Pointer (&halves)[2], int64_t half_bytes, Form form) {
  if (halves[0] == nullptr) return;
  halves[1] = reinterpret_cast<Pointer>(reinterpret_cast<uintptr_t>(halves[0]) + half_bytes);
  if (form == Form::kGlu) std::swap(halves[0], halves[1]);
}

}  // namespace

Job DecodeMap(Call& call, Direction direction) {
  const auto function = call.Attribute<std::string_view>("function");
  const auto form = Form(call.Choice(
      "form", {"plain", "gated", "bias", "slope", "gated_bias", "packed", "packed_bias", "glu"}));
  const auto save = Save(call.Choice("save", {"input", "output", "mask"}));
  const MapSignature signature = SignatureOf(form, direction, save);
  const Buffer x = call.NextOperand("x");
  const MapKernel& kernel = Find(function, signature, KernelDtype(x.dtype));
  const bool backward = direction == Direction::kBackward;
  const bool has_columns = signature.columns != Columns::kNone;
  const bool from_output = backward && save != Save::kInput, is_gated = signature.arity == 2;
  const size_t rank = x.dims.size();

  MapWork work;
  work.parameters = call.Parameters(function, kernel.parameters);

  // From the output, the first operand is shaped as y.
  Dims x_dims = x.dims, y_dims = x.dims;
  size_t row_axis = 0;
  work.width = Product(x.dims, 0, rank);
  if (form >= Form::kBias) {
    row_axis = call.Attribute<int64_t>("axis");
    work.halves = IsPacked(form) ? 2 : 1;
    const int64_t own_halves = from_output ? 1 : work.halves;
    if (rank < 3 || row_axis > rank - 3 || x.dims[row_axis + 1] != own_halves) {
      throw BadCall("x must have rows at 'axis', then " + std::to_string(own_halves) +
                    " halves, then columns");
    }
    work.groups = Product(x.dims, 0, row_axis);
    work.rows = x.dims[row_axis];
    work.width = Product(x.dims, row_axis + 2, rank);
    x_dims[row_axis + 1] = work.halves;
    y_dims[row_axis + 1] = 1;
  }
  Dims mask_dims;
  if (save == Save::kMask) {
    if (rank == 0) throw BadCall("x needs at least one axis to have a mask");
    work.mask_run = x.dims.back();
    mask_dims = With(y_dims, rank - 1, (work.mask_run + 7) / 8);
  }

  const auto wide = Arithmetic(x.dtype);
  const auto mask_dtype = kernel.signature.mask_bits == 2 ? ffi::U16 : ffi::U8;

  work.x[0] = x.data;
  if (is_gated && from_output) work.x[1] = call.Operand("y", x.dtype, y_dims);
  if (IsPair(form) && !from_output) work.x[1] = call.Operand("up", x.dtype, x_dims);
  if (has_columns && (is_gated || !from_output)) {
    const Dims dims = With(x_dims, row_axis, 1);
    work.columns[0] = call.Operand("columns", wide, dims);
    if (IsPair(form) && !from_output) work.columns[1] = call.Operand("up_columns", wide, dims);
  }
  if (backward) {
    if (save == Save::kMask)
      work.mask = static_cast<uint8_t*>(call.Operand("mask", mask_dtype, mask_dims));
    work.dy = call.Operand("dy", x.dtype, y_dims);
    work.dx[0] = call.Result("dx", x.dtype, x_dims);
    if (IsPair(form)) work.dx[1] = call.Result("dup", x.dtype, x_dims);
    if (has_columns) {
      const Buffer sums = call.NextResult("sums");
      if (sums.dims.size() == rank) work.slots = std::max<int64_t>(1, sums.dims[row_axis]);
      Expect(sums, "sums", wide, With(x_dims, row_axis, work.rows ? work.slots : 0));
      work.sums[0] = sums.data;
      if (IsPair(form)) work.sums[1] = call.Result("up_sums", wide, sums.dims);
    }
  } else {
    work.y = call.Result("y", x.dtype, y_dims);
    if (save == Save::kMask) {
      if (is_gated) work.kept = call.Result("kept", x.dtype, y_dims);
      work.mask = static_cast<uint8_t*>(call.Result("mask", mask_dtype, mask_dims));
    }
  }
  call.ExpectNoMore();

  if (IsPacked(form)) {
    const int64_t half_bytes = work.width * ffi::ByteWidth(x.dtype);
    if (!from_output) SplitHalves(work.x, half_bytes, form);
    SplitHalves(work.dx, half_bytes, form);
    SplitHalves(work.columns, work.width * ffi::ByteWidth(wide), form);
    SplitHalves(work.sums, work.width * ffi::ByteWidth(wide), form);
  }
  return MakeJob(kernel, work, x.dims);
}

}  // namespace jaxacts
