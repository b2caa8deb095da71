#pragma once

#include "ops/dtype.h"
#include "ops/map_work.h"
#include "ops/row_work.h"

namespace jaxacts {

// `run` returns null, or what went wrong. Its context is the backend's stream or thread pool.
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

// Out of line, so that no copy is compiled with instructions that the processor may lack.
struct KernelTable;
void AddKernel(KernelTable& table, const MapKernel& kernel);
void AddKernel(KernelTable& table, const RowKernel& kernel);

}  // namespace jaxacts
