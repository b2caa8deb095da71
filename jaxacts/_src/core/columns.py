"""A vector with one number for each position along an array's last axis: a bias or a slope."""

import jax.numpy as jnp
from jax import Array

from jaxacts._src.lowering.sharding import shard_like
from jaxacts._src.runtime.dtypes import arithmetic_dtype, widen


def as_columns(vector: Array, x: Array) -> Array:
    """The vector as the kernels take it. JAX converts its gradient back."""
    return shard_like(vector.astype(arithmetic_dtype(x.dtype)), x, [-1])


def spread_columns(columns: Array, x: Array) -> Array:
    """Lines up a vector along x's last axis. Any leading axes, from vmap, stay in front."""
    return jnp.expand_dims(columns, range(columns.ndim - 1, x.ndim - 1))


def add_columns(x: Array, columns: Array | None) -> Array:
    """x, widened and with any bias added."""
    if columns is None:
        return widen(x)
    return widen(x) + spread_columns(columns.astype(arithmetic_dtype(x.dtype)), x)


def sum_rows(summands: Array, batch_rank: int) -> Array:
    return summands.sum(tuple(range(batch_rank, summands.ndim - 1)))
