// The calls of the row kernels.
#include "ffi/call.h"

namespace jaxacts {
namespace {

const RowKernel& Find(std::string_view function, Direction direction, Save save, Dtype dtype) {
  const auto [begin, end] = Kernels().rows.equal_range(function);
  if (begin == end) throw BadCall("unknown function '" + std::string(function) + "'");
  if (direction == Direction::kForward) save = Save::kInput;
  for (auto entry = begin; entry != end; ++entry) {
    const RowKernel& kernel = entry->second;
    if (kernel.signature.direction == direction && kernel.signature.save == save &&
        kernel.dtype == dtype)
      return kernel;
  }
  throw BadCall(std::string(function) + " has no kernel for this direction and save");
}

// Walks the axes from the innermost, and merges those that advance through `where` as one.
void DescribeWhere(const Buffer& where, const Dims& dims, size_t row_axis, RowWork& work) {
  Dims expected = dims;
  for (size_t axis = 0; axis < dims.size() && axis < where.dims.size(); ++axis) {
    if (where.dims[axis] == 1) expected[axis] = 1;
  }
  Expect(where, "where", ffi::PRED, expected);
  work.where = static_cast<const uint8_t*>(where.data);
  Broadcast& rows = work.where_rows;
  for (size_t axis = dims.size(); axis-- > 0;) {
    const int64_t stride = expected[axis] == 1 ? 0 : Product(expected, axis + 1, dims.size());
    const int last = rows.rank - 1;
    if (axis == row_axis) {
      work.where_stride = stride;
    } else if (last >= 0 &&
               (dims[axis] == 1 || stride == rows.strides[last] * rows.sizes[last].value)) {
      rows.sizes[last] = MakeDivisor(rows.sizes[last].value * dims[axis]);
    } else if (dims[axis] != 1) {
      if (rows.rank == Broadcast::kMaxRank) throw BadCall("where is broadcast along too many axes");
      rows.sizes[rows.rank] = MakeDivisor(dims[axis]);
      rows.strides[rows.rank++] = stride;
    }
  }
}

}  // namespace

Job DecodeRows(Call& call, Direction direction) {
  const auto function = call.Attribute<std::string_view>("function");
  const auto save = Save(call.Choice("save", {"input", "output"}));
  const Buffer x = call.NextOperand("x");
  const RowKernel& kernel = Find(function, direction, save, KernelDtype(x.dtype));
  const RowSignature& signature = kernel.signature;
  const size_t rank = x.dims.size(), axis = call.Attribute<int64_t>("axis");
  if (axis >= rank) throw BadCall("'axis' is out of range for x");
  const ffi::DataType real = Arithmetic(x.dtype);
  const Dims per_row = With(x.dims, axis, 1);

  RowWork work;
  work.parameters = call.Parameters(function, kernel.parameters);
  work.x = x.data;
  work.outer = Product(x.dims, 0, axis);
  work.length = x.dims[axis];
  work.inner = Product(x.dims, axis + 1, rank);
  if (signature.second) work.second = call.Operand(signature.second, x.dtype, x.dims);
  for (int i = 0; i < kMaxPerRowArrays && signature.operands[i].name; ++i) {
    const auto [name, is_position] = signature.operands[i];
    if (is_position && work.length > INT32_MAX) {
      throw BadCall(std::string("the rows are too long for int32 ") + name);
    }
    work.operands[i] = call.Operand(name, is_position ? ffi::S32 : real, per_row);
  }
  if (call.HasOperand()) DescribeWhere(call.NextOperand("where"), x.dims, axis, work);
  if (signature.out) work.out = call.Result(signature.out, x.dtype, x.dims);
  const auto unread = call.Attribute("unread", std::string_view());
  for (int i = 0; i < kMaxPerRowArrays && signature.results[i].name; ++i) {
    if (unread == signature.results[i].name) work.unread = i;
    if (work.length == 0) throw BadCall(std::string(function) + " needs rows that are not empty");
    work.results[i] = call.Result(signature.results[i].name, real, per_row);
  }
  if (!unread.empty() && work.unread < 0) {
    throw BadCall(std::string(function) + " has no result '" + std::string(unread) + "'");
  }
  if (call.HasResult()) {
    const Buffer scratch = call.NextResult("scratch");
    if (scratch.dims.size() == rank) work.scratch_size = scratch.dims[axis];
    Expect(scratch, "scratch", real, With(x.dims, axis, work.scratch_size));
    work.scratch = scratch.data;
  }
  call.ExpectNoMore();
  return MakeJob(kernel, work, x.dims);
}

}  // namespace jaxacts
