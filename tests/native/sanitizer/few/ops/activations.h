#pragma once

#include <tuple>

#include "ops/activations/clamped_swiglu.h"
#include "ops/activations/piecewise_linear.h"
#include "ops/activations/self_gated.h"

namespace jaxacts {

using ActivationFamilies = std::tuple<Activations<Silu, LeakyRelu, ClampedSwiglu>>;

}  // namespace jaxacts
