#pragma once

#include <tuple>

#include "ops/activations/piecewise_linear.h"
#include "ops/activations/self_gated.h"

namespace jaxacts {

using ActivationFamilies = std::tuple<Activations<Silu, LeakyRelu>>;

}  // namespace jaxacts
