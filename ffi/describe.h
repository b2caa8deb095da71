// Tells Python which kernels a module has, so that nothing is declared twice.
#pragma once

#include <nanobind/nanobind.h>

#include "ops/kernel_table.h"

namespace jaxacts {

namespace nb = nanobind;

// A row kernel's operands after x, or its results: each name with what the buffer holds.
inline nb::dict DescribeBuffers(const char* whole, const PerRowArray (&per_row)[kMaxPerRowArrays]) {
  nb::dict buffers;
  if (whole) buffers[whole] = "elements";
  for (const auto [name, is_position] : per_row) {
    if (name) buffers[name] = is_position ? "position" : "number";
  }
  return buffers;
}

// One dict for each kernel, in the words of the custom calls' attributes.
inline nb::list DescribeKernels(const KernelTable& table) {
  constexpr const char* kDirections[] = {"forward", "backward"};
  constexpr const char* kSaves[] = {"input", "output", "mask"};
  constexpr const char* kDtypes[] = {"bfloat16", "float16", "float32", "float64"};
  constexpr const char* kColumns[] = {"none", "bias", "parameter"};
  nb::list described;
  const auto add = [&](const char* family, const auto& kernel, Direction direction, Save save) {
    nb::dict entry;
    entry["family"] = family;
    entry["function"] = kernel.function;
    entry["direction"] = kDirections[int(direction)];
    entry["save"] = kSaves[int(save)];
    entry["dtype"] = kDtypes[int(kernel.dtype)];
    entry["parameters"] = kernel.parameters;
    described.append(entry);
    return entry;
  };
  for (const auto& [function, kernel] : table.maps) {
    const MapSignature& signature = kernel.signature;
    nb::dict entry = add("elementwise", kernel, signature.direction, signature.save);
    entry["arity"] = signature.arity;
    entry["columns"] = kColumns[int(signature.columns)];
  }
  for (const auto& [function, kernel] : table.rows) {
    const RowSignature& signature = kernel.signature;
    nb::dict entry = add("rows", kernel, signature.direction, signature.save);
    entry["operands"] = DescribeBuffers(signature.second, signature.operands);
    entry["results"] = DescribeBuffers(signature.out, signature.results);
  }
  return described;
}

}  // namespace jaxacts
