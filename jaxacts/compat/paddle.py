"""The activation operators of Paddle 1.8, with its names and defaults."""

import math

import jax.numpy as jnp
from jax import Array, lax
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
    sqrt,
    square,
    swish,
    tanh,
    tanh_shrink,
    thresholded_relu,
)
from jaxacts import log_sigmoid as logsigmoid
from jaxacts import soft_sign as softsign
from jaxacts._src.core.arguments import as_array, one_of
from jaxacts._src.core.settings import Implementation, Save
from jaxacts.compat._plain import rounded_once, without_kernel

# fmt: off
__all__ = [
    "abs", "acos", "asin", "atan", "brelu", "ceil", "cos", "elu", "exp", "floor", "gelu",
    "hard_shrink", "hard_sigmoid", "hard_swish", "leaky_relu", "log", "logsigmoid", "mish", "pow",
    "prelu", "reciprocal", "relu", "relu6", "round", "rsqrt", "selu", "sigmoid", "sin", "soft_relu",
    "softplus", "softshrink", "softsign", "sqrt", "square", "stanh", "swish", "tanh", "tanh_shrink",
    "thresholded_relu",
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


def stanh(
    x: ArrayLike,
    scale_a: ArrayLike = 0.67,
    scale_b: ArrayLike = 1.7159,
    *,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """scale_b · tanh(scale_a · x)."""
    return jaxacts.stanh(x, scale_a, scale_b, save=save, implementation=implementation)


def softshrink(
    x: ArrayLike,
    lambda_: ArrayLike = 0.5,
    *,
    alpha: ArrayLike | None = None,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """x − alpha above alpha, x + alpha below −alpha, else 0.

    `alpha` is Paddle's name for the second argument, and `lambda_` is jaxacts's.
    """
    if alpha is not None and not (isinstance(lambda_, float) and lambda_ == 0.5):
        raise TypeError("alpha and lambda_ are one parameter, so pass only one of them")
    if isinstance(alpha, int | float) and alpha < 0:
        raise ValueError(f"alpha must not be negative, but is {alpha}")
    width = lambda_ if alpha is None else alpha
    return jaxacts.softshrink(x, width, save=save, implementation=implementation)


def gelu(
    x: ArrayLike,
    approximate: bool = False,
    *,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """x · Φ(x), or the tanh form if `approximate`."""
    return jaxacts.gelu(x, approximate, save=save, implementation=implementation)


def hard_swish(
    x: ArrayLike,
    threshold: float = 6.0,
    scale: float = 6.0,
    offset: float = 3.0,
    *,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """x · clip(x + offset, 0, threshold) / scale."""
    if (threshold, scale, offset) == (6, 6, 3):
        return jaxacts.hard_swish(x, save=save, implementation=implementation)
    if scale == 0:
        raise ValueError("scale must not be zero")

    def formula(x: Array) -> Array:
        # The floor keeps −inf from meeting a gate of 0.
        x = jnp.where(x <= -offset, -offset, x)
        return (
            x
            * jaxacts.relu6(x + offset, threshold, save=save, implementation=implementation)
            / scale
        )

    return rounded_once(formula, x)


def selu(
    x: ArrayLike,
    scale: float | None = None,
    alpha: float | None = None,
    *,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """scale · elu(x, alpha). None means 1.0507… for `scale` and 1.6732… for `alpha`."""
    if scale is None and alpha is None:
        return jaxacts.selu(x, save=save, implementation=implementation)
    outer = 1.0507009873554805 if scale is None else scale
    inner = 1.6732632423543772 if alpha is None else alpha
    return rounded_once(
        lambda x: outer * jaxacts.elu(x, inner, save=save, implementation=implementation), x
    )


def mish(
    x: ArrayLike,
    threshold: float = 20,
    *,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """x · tanh(softplus x), with x for softplus above `threshold` and exp x below its negative."""
    if not threshold > 0:
        raise ValueError(f"threshold must be positive, but is {threshold}")
    if threshold >= 20:  # Then the shortcuts change no float32 result.
        return jaxacts.mish(x, save=save, implementation=implementation)

    def formula(x: Array) -> Array:
        x = jnp.maximum(x, -2048)
        shortcut = jnp.where(x > 0, x, jnp.exp(jnp.minimum(x, 0)))
        exact = jaxacts.mish(x, save=save, implementation=implementation)
        return jnp.where(jnp.abs(x) > threshold, x * jnp.tanh(shortcut), exact)

    return rounded_once(formula, x)


def prelu(
    x: ArrayLike,
    mode: str,
    param_attr: ArrayLike | None = None,
    *,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """x where x ≥ 0, else a learned slope times x.

    Paddle creates the slopes from `param_attr`. Here it is the array of slopes itself, and None
    means Paddle's initial 0.25. There is one slope for `mode="all"`, one for each position along
    axis 1 for "channel", and one for each element of a sample for "element".
    """
    x, mode = as_array("x", x), one_of("mode", mode, ("all", "channel", "element"))
    if x.ndim < (rank := {"all": 0, "channel": 2, "element": 1}[mode]):
        raise ValueError(f"mode={mode!r} needs x with at least {rank} axes, not shape {x.shape}")
    count = math.prod({"all": (), "channel": x.shape[1:2], "element": x.shape[1:]}[mode])
    slopes = jnp.full(count, 0.25) if param_attr is None else as_array("param_attr", param_attr)
    if slopes.size != count:
        raise ValueError(
            f"param_attr must hold {count} slopes for mode={mode!r} and x of shape {x.shape}, "
            f"but has shape {slopes.shape}"
        )

    def along_last_axis(rows: Array) -> Array:
        return jaxacts.prelu(rows, slopes.ravel(), save=save, implementation=implementation)

    if mode == "channel":
        return jnp.moveaxis(along_last_axis(jnp.moveaxis(x, 1, -1)), -1, 1)
    return along_last_axis(x if mode == "all" else x.reshape(len(x), count)).reshape(x.shape)


def rsqrt(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """1 / √x, in jax.numpy."""
    return without_kernel("rsqrt", lax.rsqrt, x, save, implementation)


def atan(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """The inverse tangent, in jax.numpy."""
    return without_kernel("atan", jnp.arctan, x, save, implementation)


def acos(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """The inverse cosine, in jax.numpy."""
    return without_kernel("acos", jnp.arccos, x, save, implementation)


def asin(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """The inverse sine, in jax.numpy."""
    return without_kernel("asin", jnp.arcsin, x, save, implementation)
