"""The 30 activation operators of Paddle 1.8, with its names and defaults."""

from jax import Array
from jax.typing import ArrayLike

import jaxacts
from jaxacts import (
    abs,
    brelu,
    ceil,
    cos,
    elu,
    exp,
    floor,
    hard_shrink,
    log,
    pow,
    reciprocal,
    relu,
    relu6,
    round,
    sigmoid,
    sin,
    soft_relu,
    softplus,
    softshrink,
    sqrt,
    square,
    stanh,
    swish,
    tanh,
    tanh_shrink,
    thresholded_relu,
)
from jaxacts import log_sigmoid as logsigmoid
from jaxacts import soft_sign as softsign
from jaxacts._src.core.settings import Implementation, Save

# fmt: off
__all__ = [
    "abs", "brelu", "ceil", "cos", "elu", "exp", "floor", "hard_shrink", "hard_sigmoid",
    "leaky_relu", "log", "logsigmoid", "pow", "reciprocal", "relu", "relu6", "round", "sigmoid",
    "sin", "soft_relu", "softplus", "softshrink", "softsign", "sqrt", "square", "stanh", "swish",
    "tanh", "tanh_shrink", "thresholded_relu",
]
# fmt: on


def leaky_relu(
    x: ArrayLike,
    alpha: ArrayLike = 0.02,
    *,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """x where x ≥ 0, else alpha · x."""
    return jaxacts.leaky_relu(x, alpha, save=save, implementation=implementation)


def hard_sigmoid(
    x: ArrayLike,
    slope: ArrayLike = 0.2,
    offset: ArrayLike = 0.5,
    *,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """clip(slope · x + offset, 0, 1)."""
    return jaxacts.hard_sigmoid(x, slope, offset, save=save, implementation=implementation)
