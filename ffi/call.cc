#include "ffi/call.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <sstream>

namespace jaxacts {
namespace {

std::string Describe(ffi::DataType dtype, const Dims& dims) {
  std::ostringstream text;
  text << dtype << '[';
  for (size_t i = 0; i < dims.size(); ++i) text << (i ? "," : "") << dims[i];
  text << ']';
  return text.str();
}

}  // namespace

Call::Call(ffi::RemainingArgs operands, ffi::RemainingRets results, ffi::Dictionary attributes,
           Locate locate)
    : operands_(operands), results_(results), attributes_(attributes), locate_(locate) {}

size_t Call::Choice(std::string_view name, std::initializer_list<std::string_view> choices) const {
  const auto value = Attribute(name, *choices.begin());
  const auto found = std::find(choices.begin(), choices.end(), value);
  if (found != choices.end()) return found - choices.begin();
  std::string message = "unknown " + std::string(name) + " '" + std::string(value) + "'; expected";
  for (std::string_view choice : choices) message += " '" + std::string(choice) + "'";
  throw BadCall(message);
}

const double* Call::Parameters(std::string_view function, int count) const {
  const auto parameters = Attribute("parameters", ffi::Span<const double>());
  if (parameters.size() == size_t(count)) return parameters.begin();
  throw BadCall(std::string(function) + " takes " + std::to_string(count) +
                " parameters, but got " + std::to_string(parameters.size()));
}

Dims Call::WithOmittedAxes(ffi::AnyBuffer buffer, size_t position, const char* role) const {
  Dims dims(buffer.dimensions().begin(), buffer.dimensions().end());
  if (!attributes_.contains("omitted")) return dims;
  const auto omitted = Attribute<ffi::Span<const int64_t>>("omitted");
  if (omitted.size() != operands_.size() + results_.size()) {
    throw BadCall("'omitted' needs one entry for each operand and result");
  }
  for (uint64_t axes = omitted[position]; axes != 0; axes &= axes - 1) {
    const size_t axis = std::countr_zero(axes);
    if (axis > dims.size()) throw BadCall(std::string("'omitted' is out of range for ") + role);
    dims.insert(dims.begin() + axis, 1);
  }
  return dims;
}

Buffer Call::InMemoryOrder(ffi::AnyBuffer buffer, size_t position, const char* role) const {
  const Dims logical = WithOmittedAxes(buffer, position, role);
  Dims dims = logical;
  if (attributes_.contains("order")) {
    const auto order = Attribute<ffi::Span<const int64_t>>("order");
    Dims axes(logical.size());
    std::iota(axes.begin(), axes.end(), 0);
    if (!std::is_permutation(order.begin(), order.end(), axes.begin(), axes.end())) {
      throw BadCall(std::string("'order' is no permutation of the axes of ") + role);
    }
    for (size_t i = 0; i < dims.size(); ++i) dims[i] = logical[order[i]];
  }
  void* data = locate_ ? locate_(buffer, position >= operands_.size()) : buffer.untyped_data();
  return {data, buffer.element_type(), dims};
}

Buffer Call::NextOperand(const char* role) {
  auto buffer = operands_.get<ffi::AnyBuffer>(next_operand_++);
  if (!buffer.has_value()) throw BadCall(std::string("the operand ") + role + " is missing");
  return InMemoryOrder(*buffer, next_operand_ - 1, role);
}

Buffer Call::NextResult(const char* role) {
  auto buffer = results_.get<ffi::AnyBuffer>(next_result_++);
  if (!buffer.has_value()) throw BadCall(std::string("the result ") + role + " is missing");
  return InMemoryOrder(**buffer, operands_.size() + next_result_ - 1, role);
}

void* Call::Operand(const char* role, ffi::DataType dtype, const Dims& dims) {
  const Buffer buffer = NextOperand(role);
  Expect(buffer, role, dtype, dims);
  return buffer.data;
}

void* Call::Result(const char* role, ffi::DataType dtype, const Dims& dims) {
  const Buffer buffer = NextResult(role);
  Expect(buffer, role, dtype, dims);
  return buffer.data;
}

void Call::ExpectNoMore() const {
  if (HasOperand() || HasResult()) {
    throw BadCall("expected " + std::to_string(next_operand_) + " operands and " +
                  std::to_string(next_result_) + " results, but got " +
                  std::to_string(operands_.size()) + " and " + std::to_string(results_.size()));
  }
}

void Expect(const Buffer& buffer, const char* role, ffi::DataType dtype, const Dims& dims) {
  if (buffer.dtype == dtype && buffer.dims == dims) return;
  throw BadCall(std::string(role) + " has the wrong " + (buffer.dtype == dtype ? "size" : "dtype") +
                ": expected " + Describe(dtype, dims) + ", but got " +
                Describe(buffer.dtype, buffer.dims));
}

Dtype KernelDtype(ffi::DataType dtype) {
  if (dtype == ffi::BF16) return kBfloat16;
  if (dtype == ffi::F16) return kFloat16;
  if (dtype == ffi::F32) return kFloat32;
  if (dtype == ffi::F64) return kFloat64;
  std::ostringstream message;
  message << "unsupported dtype " << dtype << "; expected F16, BF16, F32 or F64";
  throw BadCall(message.str());
}

ffi::DataType Arithmetic(ffi::DataType dtype) { return dtype == ffi::F64 ? ffi::F64 : ffi::F32; }

int64_t Product(const Dims& dims, size_t begin, size_t end) {
  return std::accumulate(dims.begin() + begin, dims.begin() + end, int64_t{1}, std::multiplies());
}

Dims With(Dims dims, size_t axis, int64_t size) {
  dims[axis] = size;
  return dims;
}

}  // namespace jaxacts
