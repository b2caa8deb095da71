"""Views a class axis that may be sharded as (pieces, classes in a piece).

Each piece lies on one device, so the kernels treat it as a row of its own, and XLA merges a few
numbers for each. Axes count from the end, so the new axis is the one before the classes.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


def cut(array: Array, axis: int, pieces: int, classes: int) -> Array:
    """An array that is broadcast along the classes stays so."""
    at = array.ndim + axis
    sizes = (pieces, classes // pieces) if array.shape[at] == classes else (1, 1)
    return array.reshape(*array.shape[:at], *sizes, *array.shape[at + 1 :])


def for_each_piece(per_row: Array, axis: int, pieces: int) -> Array:
    shape = list(per_row.shape)
    shape.insert(per_row.ndim + axis + 1, pieces)
    return jnp.broadcast_to(jnp.expand_dims(per_row, axis), shape)


def labels_in_pieces(labels: Array, axis: int, pieces: int, classes: int) -> Array:
    """Each counted from its piece's first class."""
    firsts = jnp.arange(pieces, dtype=jnp.int32) * (classes // pieces)
    others = [other for other in range(-labels.ndim - 1, 0) if other != axis]
    return jnp.expand_dims(labels, axis) - jnp.expand_dims(firsts, others)


def spec(array: Array, axis: int, of_whole: tuple[Any, ...]) -> jax.P:
    """The sharding of an array in pieces, given the logits'. Per-row arrays have their rank."""
    entries = list(of_whole)
    if array.ndim > len(entries):
        entries.insert(len(entries) + axis + 1, None)
    return jax.P(
        *(None if size == 1 else each for size, each in zip(array.shape, entries, strict=True))
    )
