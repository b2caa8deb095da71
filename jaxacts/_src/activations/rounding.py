"""Where a dtype puts a Python float, for the choices that depend on parameters."""

import math

import jax.numpy as jnp
import numpy as np


def round_to(value: float, dtype: np.dtype) -> float:
    with np.errstate(over="ignore"):
        return float(np.array(float(value)).astype(dtype))


def next_after(value: float, direction: float, dtype: np.dtype) -> float:
    """The nearest number of `dtype` strictly beyond `value`, upwards for a positive direction."""
    nearest = round_to(value, dtype)
    if (nearest - value) * direction > 0:
        return nearest
    with np.errstate(over="ignore"):
        return float(np.nextafter(np.array(nearest, dtype), np.array(direction * math.inf, dtype)))


def is_well_scaled(scale: float, dtype: np.dtype) -> bool:
    """Whether outputs of about this size keep all their digits in `dtype`."""
    limits = jnp.finfo(dtype)
    return 16 * float(limits.tiny) <= abs(scale) <= float(limits.max) / 16
