"""The cross-entropy's arguments, and its value in jax.numpy."""

import math
import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxacts._src.core.arguments import Axis, as_array, as_axes, require_real
from jaxacts._src.runtime.dtypes import widen
from jaxacts._src.softmax.reference import (
    Axes,
    as_where,
    keep,
    row_peak,
    row_sum,
    shifted_and_total,
)

# What a label becomes if it is ignored (kIgnoredLabel in ops/row_work.h), or else is no class.
IGNORED, INVALID = -1, -2


class LossCall(NamedTuple):
    """`labels` is int32, with a class, IGNORED or INVALID for each row."""

    logits: Array
    labels: Array
    where: Array | None
    axis: int


def loss_call(
    logits: ArrayLike,
    labels: ArrayLike,
    axis: Axis,
    where: ArrayLike | None,
    ignore_index: int | None,
) -> LossCall:
    logits, labels = require_real("logits", as_array("logits", logits)), as_array("labels", labels)
    if not jnp.issubdtype(logits.dtype, jnp.floating):
        raise TypeError(f"logits must be floating-point, not {logits.dtype}")
    if not jnp.issubdtype(labels.dtype, jnp.integer):
        raise TypeError(f"labels must be integers, not {labels.dtype}")
    axes = as_axes(axis, logits)
    rows = tuple(size for a, size in enumerate(logits.shape, -logits.ndim) if a not in axes)
    if labels.ndim != len(rows) or any(
        n not in (1, size) for n, size in zip(labels.shape, rows, strict=True)
    ):
        raise ValueError(
            f"labels must have shape {rows} for logits of shape {logits.shape} and axis {axis}, "
            f"but have shape {labels.shape}"
        )
    if where is not None and (where := as_array("where", where)).ndim == len(rows):
        where = jnp.expand_dims(where, axes)  # One flag per row, as in optax.
    where = as_where(where, logits)
    if len(axes) != 1:
        logits, where = _merge_classes(logits, where, axes)
        axes = (-1,)
    classes = logits.shape[axes[0]]
    if not jax.export.is_symbolic_dim(classes) and not 0 < classes < 2**31:
        raise ValueError(
            f"logits must have from 1 to 2**31 - 1 classes, but have shape {logits.shape}"
        )
    labels = _encode_labels(labels, classes, ignore_index)
    return LossCall(
        logits, labels if labels.shape == rows else jnp.broadcast_to(labels, rows), where, axes[0]
    )


def _merge_classes(logits: Array, where: Array | None, axes: Axes) -> tuple[Array, Array | None]:
    """Flattens the class axes, in their given order, into the last."""

    def merge(x: Array) -> Array:
        x = jnp.moveaxis(x, axes, range(-len(axes), 0))
        rows = x.ndim - len(axes)
        return x.reshape(*x.shape[:rows], math.prod(x.shape[rows:]))

    if where is not None and any(where.shape[a] != 1 for a in axes):
        shape = [(logits if a in axes else where).shape[a] for a in range(-logits.ndim, 0)]
        where = jnp.broadcast_to(where, shape)
    return merge(logits), None if where is None else merge(where)


def _encode_labels(labels: Array, classes: int, ignore_index: int | None) -> Array:
    # Compared in the labels' own dtype, with numbers that fit it: a cast could wrap one into range.
    limits = jnp.iinfo(labels.dtype)
    last = jax.core.min_dim(classes - 1, min(limits.max, 2**31 - 1))
    encoded = jnp.where((labels >= 0) & (labels <= last), labels.astype(jnp.int32), INVALID)
    if ignore_index is None:
        return encoded
    try:
        ignored = operator.index(ignore_index)
    except TypeError as error:
        raise TypeError(f"ignore_index must be an integer or None, not {ignore_index!r}") from error
    if not limits.min <= ignored <= limits.max:
        return encoded
    return jnp.where(labels == labels.dtype.type(ignored), IGNORED, encoded)


def is_label(call: LossCall) -> Array:
    logits, labels, _, axis = call
    classes = lax.broadcasted_iota(
        jnp.int32, logits.shape, axis % logits.ndim, out_sharding=explicit_sharding(logits)
    )
    return classes == jnp.expand_dims(labels, axis)


def explicit_sharding(x: Array) -> jax.NamedSharding | None:
    sharding = jax.typeof(x).sharding
    return sharding if any(sharding.spec) else None


def counted_rows(call: LossCall) -> Array:
    """Which rows have a loss, with the class axis kept."""
    counted = jnp.expand_dims(call.labels, call.axis) != IGNORED
    return counted if call.where is None else counted & call.where.any(call.axis, keepdims=True)


def validity(call: LossCall, dtype: Any) -> Array:
    """A factor for each row: NaN if its label is no class, else 1."""
    return jnp.where(jnp.expand_dims(call.labels, call.axis) == INVALID, jnp.nan, 1).astype(dtype)


def loss_peak_and_total(call: LossCall) -> tuple[Array, Array, Array]:
    axes, counted = (call.axis,), counted_rows(call)
    # An ignored row has gradient 0 even if it holds a NaN.
    x = jnp.where(counted, widen(call.logits), 0)
    peak = row_peak(keep(call.where, x, -jnp.inf), axes)
    total = shifted_and_total(x, call.where, axes)[1]
    loss = (peak - row_sum(jnp.where(is_label(call), x, 0), axes)) + jnp.log(total)
    loss = jnp.where(counted, loss * validity(call, x.dtype), 0)
    return loss.squeeze(axes), peak.squeeze(axes), total.squeeze(axes)
