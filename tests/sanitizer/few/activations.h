#pragma once

#include "ops/activations/piecewise_linear.h"

#define JAXACTS_ACTIVATIONS Relu, LeakyRelu
