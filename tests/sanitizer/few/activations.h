#pragma once

#include "ops/activations/piecewise_linear.h"
#include "ops/activations/self_gated.h"

#define JAXACTS_ACTIVATIONS Silu, LeakyRelu
