"""leaky_relu with a learned slope."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxacts._arguments import as_array, floating_dtype, require_real, widen
from jaxacts._exports import publish
from jaxacts.reference._piecewise_linear import LeakyRelu


def prelu_arrays(x: ArrayLike, slope: ArrayLike) -> tuple[Array, Array]:
    x, slope = require_real("x", as_array("x", x)), require_real("slope", as_array("slope", slope))
    if slope.shape not in ((), (1,), x.shape[-1:]):
        raise ValueError(
            f"slope must be a scalar or as long as the last axis of x, but has shape {slope.shape} "
            f"for x of shape {x.shape}"
        )
    return x, slope.reshape(()) if slope.shape == (1,) else slope


@publish
def prelu(x: ArrayLike, slope: ArrayLike) -> Array:
    """`jaxacts.prelu` in jax.numpy."""
    x, slope = prelu_arrays(x, slope)
    x = x.astype(floating_dtype(x.dtype))
    slope = jnp.expand_dims(slope, range(x.ndim - slope.ndim))
    return LeakyRelu(slope).at(widen(x)).astype(x.dtype)
