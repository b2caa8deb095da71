"""The arguments of softmax and log_softmax, and their values in jax.numpy."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxacts._src.core.arguments import Axis, as_array, as_axes
from jaxacts._src.runtime.dtypes import floating_dtype, widen

Axes = tuple[int, ...]


def keep(where: Array | None, x: Array, filler: float = 0) -> Array:
    return x if where is None else jnp.where(where, x, filler)


def row_sum(x: Array, axes: Axes) -> Array:
    return jnp.sum(x, axes, keepdims=True)


def row_peak(x: Array, axes: Axes) -> Array:
    """The largest entry, but finite for a row of -inf, whose weights are then 0 and not NaN."""
    return jnp.max(lax.stop_gradient(x), axes, keepdims=True, initial=jnp.finfo(x.dtype).min)


def shifted_and_total(x: Array, where: Array | None, axes: Axes) -> tuple[Array, Array]:
    """x minus its peak, and the sum of its exponentials, which is 1 for a fully excluded row."""
    x = keep(where, x, -jnp.inf)
    shifted = x - row_peak(x, axes)
    total = row_sum(jnp.exp(shifted), axes)
    return shifted, keep(None if where is None else where.any(axes, keepdims=True), total, 1)


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def probabilities(x: Array, where: Array | None, axes: Axes) -> Array:
    shifted, total = shifted_and_total(x, where, axes)
    return keep(where, jnp.exp(shifted) / total)


def times_softmax_jacobian(p: Array, vector: Array, where: Array | None, axes: Axes) -> Array:
    """p (v − Σ p v), for probabilities that may have been rounded."""
    vector = keep(where, vector)
    # Subtracting v at the peak changes nothing in exact arithmetic, and keeps the gradient of a
    # saturated row from cancelling to zero.
    at_peak = p == row_peak(p, axes)
    count = jnp.maximum(row_sum(at_peak.astype(p.dtype), axes), 1)
    centred = vector - row_sum(jnp.where(at_peak, vector, 0), axes) / count
    total = row_sum(p, axes)
    mean = row_sum(p * centred, axes) / jnp.where(total == 0, 1, total)
    return keep(where, p * (centred - mean))


@probabilities.defjvp
def _probabilities_jvp(axes: Axes, primals: Any, tangents: Any) -> tuple[Array, Array]:
    x, where = primals
    p = probabilities(x, where, axes)
    return p, times_softmax_jacobian(p, tangents[0], where, axes)


def log_probabilities(x: Array, where: Array | None, axes: Axes) -> Array:
    shifted, total = shifted_and_total(x, where, axes)
    return keep(where, shifted - jnp.log(total), -jnp.inf)


def as_where(where: ArrayLike | None, x: Array) -> Array | None:
    """With x's rank, and not broadcast."""
    if where is None:
        return None
    where = as_array("where", where)
    if where.dtype != bool:
        raise TypeError(f"where must be boolean, not {where.dtype}")
    shape = (1,) * (x.ndim - where.ndim) + where.shape
    if len(shape) != x.ndim or any(
        size not in (1, full) for size, full in zip(shape, x.shape, strict=True)
    ):
        raise ValueError(
            f"where of shape {where.shape} cannot be broadcast to the input's shape {x.shape}"
        )
    return jnp.expand_dims(where, range(x.ndim - where.ndim))


class SoftmaxCall(NamedTuple):
    x: Array
    where: Array | None
    axes: Axes


def softmax_call(x: ArrayLike, axis: Axis, where: ArrayLike | None) -> SoftmaxCall:
    x = as_array("x", x)
    return SoftmaxCall(x, as_where(where, x), tuple(sorted(as_axes(axis, x))))


def evaluate_softmax(call: SoftmaxCall, *, is_log: bool) -> Array:
    x, where, axes = call
    if jnp.iscomplexobj(x):
        return (jax.nn.log_softmax if is_log else jax.nn.softmax)(x, axes, where)
    formula, dtype = log_probabilities if is_log else probabilities, floating_dtype(x.dtype)
    return formula(widen(x.astype(dtype)), where, axes).astype(dtype)
