#pragma once

#include "ops/dtype.h"

namespace jaxacts {

// The functors that get kernels. Each header of ops/activations/ ends with its own list.
template <template <class, Dtype> class... Functors>
struct Activations {};

}  // namespace jaxacts
