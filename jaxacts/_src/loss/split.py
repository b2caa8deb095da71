"""A class axis that is split across devices.

Where XLA splits it, the axis is viewed as (pieces, classes in a piece). Each piece lies on one
device, so the kernels treat it as a row of its own, and XLA merges a few numbers for each. Axes
count from the end, so the new axis is the one before the classes.

Inside `shard_map`, each device works on its own classes, and collectives merge the numbers.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import AbstractMesh

from jaxacts._src.core.operation import Arrays
from jaxacts._src.loss.rowwise import rowwise
from jaxacts._src.loss.summary import Reduction, Summary, merge


def cut(array: Array, axis: int, pieces: int, classes: int) -> Array:
    """An array that is broadcast along the classes stays so."""
    at = array.ndim + axis
    sizes = (pieces, classes // pieces) if array.shape[at] == classes else (1, 1)
    return array.reshape(*array.shape[:at], *sizes, *array.shape[at + 1 :])


def for_each_piece(per_row: Array, axis: int, pieces: int) -> Array:
    shape = list(per_row.shape)
    shape.insert(per_row.ndim + axis + 1, pieces)
    return jnp.broadcast_to(jnp.expand_dims(per_row, axis), shape)


def first_classes(rank: int, axis: int, pieces: int, classes: int) -> Array:
    """Each piece's, lined up with an array of this rank that has a number for each piece."""
    firsts = jnp.arange(pieces, dtype=jnp.int32) * (classes // pieces)
    return jnp.expand_dims(firsts, [other for other in range(-rank, 0) if other != axis])


def labels_in_pieces(labels: Array, axis: int, pieces: int, classes: int) -> Array:
    """Each counted from its piece's first class."""
    return jnp.expand_dims(labels, axis) - first_classes(labels.ndim + 1, axis, pieces, classes)


def on_each_device(
    function: Callable[[Arrays], Array], arrays: Arrays, axis: int, logits_spec: tuple[Any, ...]
) -> Array:
    """Runs a function of arrays in pieces inside shard_map. Its result is sharded as "logits"."""

    def spec(array: Array) -> jax.P:
        entries = list(logits_spec)
        if array.ndim > len(entries):
            entries.insert(len(entries) + axis + 1, None)
        return jax.P(*(None if n == 1 else e for n, e in zip(array.shape, entries, strict=True)))

    return jax.shard_map(
        function,
        in_specs=(jax.tree.map(spec, arrays),),
        out_specs=spec(arrays["logits"]),
        axis_names=set(jax.sharding.get_abstract_mesh().auto_axes),
        check_vma=False,
    )(arrays)


def gathered_once(weights: Array, feature_axis: int, mesh: AbstractMesh | None) -> Array:
    """XLA would gather features that FSDP has split again for each matmul that reads them."""
    current = jax.sharding.get_abstract_mesh()
    mesh = mesh if current.empty else current
    if mesh is None or math.prod(mesh.shape[name] for name in mesh.auto_axes) == 1:
        return weights
    entries = [None if a == feature_axis else jax.P.UNCONSTRAINED for a in range(-weights.ndim, 0)]
    return lax.with_sharding_constraint(weights, jax.NamedSharding(mesh, jax.P(*entries)))


def own_labels(labels: Array, classes: int, axis_name: Hashable | None) -> Array:
    """Counted from the first of this device's classes."""
    return labels if axis_name is None else labels - lax.axis_index(axis_name) * classes


def _times(a: Array, b: Array) -> Array:
    return a * b


def merge_across(own: Sequence[Summary], classes: int, axis_name: Hashable | None) -> list[Summary]:
    """`classes` is the number that each device has."""
    if axis_name is None:
        return list(own)

    def counted_over_all(row: Summary) -> Summary:
        if "argmax" not in row.numbers:
            return row
        argmax = row["argmax"] + lax.axis_index(axis_name) * classes
        return row.holding({**row.numbers, "argmax": argmax})

    highest, add = (partial(f, axis_name=axis_name) for f in (lax.pmax, lax.psum))
    # Only a scale gives the factors a gradient, which a bad row must not reach.
    multiply = _times if all(row.scale is None for row in own) else partial(rowwise, _times)
    return merge([list(map(counted_over_all, own))], Reduction(highest, add, multiply))
