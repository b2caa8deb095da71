// Reads the buffers and attributes of one custom call, and refuses those that do not fit.
// docs/custom-calls.md is the format.
#pragma once

#include <functional>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "ops/kernel_table.h"
#include "xla/ffi/api/ffi.h"

namespace jaxacts {

namespace ffi = xla::ffi;

using Dims = std::vector<int64_t>;

struct BadCall : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

struct Buffer {
  void* data;
  ffi::DataType dtype;
  Dims dims;  // In the order of memory.
};

class Call {
 public:
  // Gives the address under which the kernels know a buffer.
  using Locate = std::function<void*(ffi::AnyBuffer, bool is_result)>;

  Call(ffi::RemainingArgs operands, ffi::RemainingRets results, ffi::Dictionary attributes,
       Locate locate = nullptr);

  template <class T>
  T Attribute(std::string_view name) const {
    auto value = attributes_.get<T>(name);
    if (!value.has_value()) {
      throw BadCall("the attribute '" + std::string(name) + "' is missing or has the wrong type");
    }
    return *value;
  }

  template <class T>
  T Attribute(std::string_view name, T fallback) const {
    return attributes_.contains(name) ? Attribute<T>(name) : fallback;
  }

  // The position in `choices` of a string attribute, whose default is the first.
  size_t Choice(std::string_view name, std::initializer_list<std::string_view> choices) const;

  // The `count` numbers that `function` takes. They last as long as the call.
  const double* Parameters(std::string_view function, int count) const;

  // These take the buffers in turn. The first operand sets the dtype and shape of the others.
  Buffer NextOperand(const char* role);
  Buffer NextResult(const char* role);
  void* Operand(const char* role, ffi::DataType dtype, const Dims& dims);
  void* Result(const char* role, ffi::DataType dtype, const Dims& dims);
  bool HasOperand() const { return next_operand_ < operands_.size(); }
  bool HasResult() const { return next_result_ < results_.size(); }
  void ExpectNoMore() const;

 private:
  // `position` counts the operands and then the results.
  Dims WithOmittedAxes(ffi::AnyBuffer buffer, size_t position, const char* role) const;
  Buffer InMemoryOrder(ffi::AnyBuffer buffer, size_t position, const char* role) const;

  ffi::RemainingArgs operands_;
  ffi::RemainingRets results_;
  ffi::Dictionary attributes_;
  Locate locate_;
  size_t next_operand_ = 0, next_result_ = 0;
};

void Expect(const Buffer& buffer, const char* role, ffi::DataType dtype, const Dims& dims);

// One of the four supported dtypes, and the dtype of its arithmetic.
Dtype KernelDtype(ffi::DataType dtype);
ffi::DataType Arithmetic(ffi::DataType dtype);

int64_t Product(const Dims& dims, size_t begin, size_t end);
Dims With(Dims dims, size_t axis, int64_t size);

// A call that has passed every check. It returns null or what went wrong, and is empty if there is
// nothing to compute.
using Job = std::function<const char*(void* context)>;

template <class Kernel, class Work>
Job MakeJob(const Kernel& kernel, const Work& work, const Dims& dims) {
  if (Product(dims, 0, dims.size()) == 0) return nullptr;
  return [run = kernel.run, work](void* context) { return run(work, context); };
}

Job DecodeMap(Call& call, Direction direction);
Job DecodeRows(Call& call, Direction direction);

}  // namespace jaxacts
