// Every activation, by family.
#pragma once

#include <tuple>

#include "ops/activations/clamped_swiglu.h"
#include "ops/activations/elementary.h"
#include "ops/activations/piecewise_linear.h"
#include "ops/activations/rectifiers.h"
#include "ops/activations/saturating.h"
#include "ops/activations/self_gated.h"

namespace jaxacts {

using ActivationFamilies =
    std::tuple<ElementaryActivations, PiecewiseLinearActivations, RectifierActivations,
               SaturatingActivations, SelfGatedActivations, ClampedActivations>;

}  // namespace jaxacts
