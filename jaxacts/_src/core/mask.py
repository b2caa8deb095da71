"""The packed bit of `save="output"`: uint8, with y's leading axes and eight elements to a byte.

Along the last axis each run of elements starts a new byte, lowest bit first. A run is 8 elements
if every shard holds a multiple of 8, and otherwise a whole shard, whose last byte is then padded.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import ShapedArray

from jaxacts._src.lowering.sharding import explicit_shards


def runs(y: ShapedArray) -> tuple[int, int, int]:
    """The number of runs along the last axis, and the elements and bytes in each."""
    shards = explicit_shards(y, -1)
    width = y.shape[-1] // shards
    return (y.shape[-1] // 8, 8, 1) if width % 8 == 0 else (shards, width, (width + 7) // 8)


def mask_type(y: ShapedArray) -> ShapedArray:
    count, _, size = runs(y)
    return y.update(shape=(*y.shape[:-1], count * size), dtype=np.dtype(np.uint8), weak_type=False)


def _reshape_last(array: Array, like: ShapedArray, *sizes: int) -> Array:
    """Replaces what follows `like`'s leading axes. The first new axis is sharded as its last."""
    sharding = like.sharding if any(like.sharding.spec) else None
    return jax.lax.reshape(array, (*like.shape[:-1], *sizes), out_sharding=sharding)


def pack(side: Array) -> Array:
    y = jax.typeof(side)
    count, width, size = runs(y)
    bits = _reshape_last(side.astype(jnp.uint8), y, count, width)
    bits = jnp.pad(bits, [(0, 0)] * y.ndim + [(0, 8 * size - width)])
    bits = _reshape_last(bits, y, count * size, 8)
    return jnp.sum(bits << _positions(bits.ndim), axis=-1, dtype=jnp.uint8)


def unpack(mask: Array, y: ShapedArray) -> Array:
    count, width, size = runs(y)
    bits = (mask[..., None] >> _positions(mask.ndim + 1)) & 1
    bits = jax.lax.slice_in_dim(_reshape_last(bits, y, count, 8 * size), 0, width, axis=-1)
    return _reshape_last(bits, y, y.shape[-1]) != 0


def _positions(rank: int) -> Array:
    return jax.lax.broadcasted_iota(jnp.uint8, (1,) * (rank - 1) + (8,), rank - 1)
