"""The dtypes that the kernels take, and those in which they compute."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

KERNEL_DTYPES = tuple(map(np.dtype, (jnp.float16, jnp.bfloat16, jnp.float32, jnp.float64)))


def arithmetic_dtype(dtype: DTypeLike) -> np.dtype:
    """The dtype in which a real floating dtype is computed."""
    return np.dtype(np.float64 if dtype == np.float64 else np.float32)


def widen(x: Array) -> Array:
    return x.astype(arithmetic_dtype(x.dtype))


def floating_dtype(dtype: DTypeLike) -> np.dtype:
    """The dtype to which jax.numpy promotes an integer for a function such as exp."""
    if jnp.issubdtype(dtype, jnp.inexact):
        return np.dtype(dtype)
    return np.dtype(np.float64 if np.dtype(dtype).itemsize == 8 else np.float32)
