#pragma once

#include <string_view>
#include <unordered_map>

#include "ops/dtype.h"
#include "ops/map_work.h"
#include "ops/row_work.h"

namespace jaxacts {

// `run` returns null, or what went wrong; its
// context is the backend's stream or thread pool.
struct MapKernel {
  const char* function;
  MapSignature signature;
  Dtype dtype;
  int parameters;
  const char* (*run)(const MapWork&, void* context);
};

struct RowKernel {
  const char* function;
  RowSignature signature;
  Dtype dtype;
  int parameters;
  const char* (*run)(const RowWork&, void* context);
};

// A backend's kernels by the name of their function.
struct KernelTable {
  std::unordered_multimap<std::string_view, MapKernel> maps;
  std::unordered_multimap<std::string_view, RowKernel> rows;

  // Out of line, so that no copy is compiled with instructions that the processor may lack.
  void Add(const MapKernel& kernel);
  void Add(const RowKernel& kernel);
};

// Each module defines this once.
const KernelTable& Kernels();

}  // namespace jaxacts
