"""The arguments of softmax and log_softmax, and their values in jax.numpy."""

import contextlib
import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxacts._src.core.arguments import Axis, as_array, as_axes, strongly_typed
from jaxacts._src.runtime.dtypes import floating_dtype, widen

Axes = tuple[int, ...]

# Above this probability an entry is its row's leader, for which 1 − p would cancel.
_LEADING = 0.75
# On a GPU, XLA makes one kernel of a chain of reductions along rows of up to about this length.
_FUSED_ROW = 16384


def keep(where: Array | None, x: Array, filler: float = 0) -> Array:
    return x if where is None else jnp.where(where, x, filler)


def row_sum(x: Array, axes: Axes) -> Array:
    return jnp.sum(x, axes, keepdims=True)


def row_peak(x: Array, axes: Axes) -> Array:
    """The largest entry, but finite for a row of -inf, whose weights are then 0 and not NaN."""
    return jnp.max(lax.stop_gradient(x), axes, keepdims=True, initial=jnp.finfo(x.dtype).min)


@jax.custom_jvp
def difference(x: Array, y: Array) -> Array:
    """x − y, which is exactly 0 where they are equal, whatever produced x.

    XLA computes x again for each use. If x is a product, a plain subtraction becomes an FMA that
    sees x unrounded, while y, such as a row's peak, came from the rounded x.
    """
    return jnp.where(x == y, y, x) - y


difference.defjvp(lambda primals, tangents: (difference(*primals), tangents[0] - tangents[1]))


def shifted_and_total(x: Array, where: Array | None, axes: Axes) -> tuple[Array, Array]:
    """x minus its peak, and the sum of its exponentials, which is 1 for a fully excluded row."""
    x = keep(where, x, -jnp.inf)
    shifted = difference(x, row_peak(x, axes))
    total = row_sum(jnp.exp(shifted), axes)
    return shifted, keep(None if where is None else where.any(axes, keepdims=True), total, 1)


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def probabilities(x: Array, where: Array | None, axes: Axes) -> Array:
    shifted, total = shifted_and_total(x, where, axes)
    return keep(where, jnp.exp(shifted) / total)


def _minus_mean(p: Array, vector: Array, where: Array | None, axes: Axes) -> Array:
    """v − Σ p v, for probabilities that may have been rounded."""
    vector, leads = keep(where, vector), p > _LEADING
    # Subtracting the leader's v changes nothing in exact arithmetic, and keeps the derivatives of
    # a confident row from cancelling to zero.
    centred = jnp.where(leads, 0, vector - row_sum(jnp.where(leads, vector, 0), axes))
    total = row_sum(p, axes)
    return centred - row_sum(p * centred, axes) / jnp.where(total == 0, 1, total)


def times_softmax_jacobian(p: Array, vector: Array, where: Array | None, axes: Axes) -> Array:
    return keep(where, p * _minus_mean(p, vector, where, axes))


def with_one_reduction(p: Array, vector: Array, where: Array | None, axes: Axes) -> Array:
    """The same product, with sums that do not wait for each other and so share an all-reduce.

    A confident row cancels as it does in jax.nn's float32, and not as in its rounded p.
    """
    # If the vector were read twice, XLA could send it to other devices twice.
    terms, total = p * keep(where, vector), jnp.maximum(row_sum(p, axes), 0.5)
    # XLA's GPU compiler makes one kernel of sums that each meet their own terms again.
    weighted = terms - (terms - row_sum(terms, axes))
    return (terms - p * (weighted / total)) / total


@probabilities.defjvp
def _probabilities_jvp(axes: Axes, primals: Any, tangents: Any) -> tuple[Array, Array]:
    x, where = primals
    p = probabilities(x, where, axes)
    return p, times_softmax_jacobian(p, tangents[0], where, axes)


def from_row_numbers(x: Array, where: Array | None, axes: Axes) -> Array:
    """`probabilities`, of which a checkpoint need keep only each row's peak and total."""
    shifted, total = shifted_and_total(lax.stop_gradient(x), where, axes)
    return _as_softmax_of(keep(where, jnp.exp(shifted) / total), x, where, axes)


@partial(jax.custom_jvp, nondiff_argnums=(3,))
def _as_softmax_of(p: Array, x: Array, where: Array | None, axes: Axes) -> Array:
    return p


@_as_softmax_of.defjvp
def _as_softmax_of_jvp(axes: Axes, primals: Any, tangents: Any) -> tuple[Array, Array]:
    p, dx = _as_softmax_of(*primals, axes), keep(primals[2], tangents[1])
    return p, p * (dx - row_sum(p * dx, axes))


def _rest(p: Array, shifted: Array, total: Array, axes: Axes) -> Array:
    """1 − p for the leader, as the sum of the other probabilities."""
    length = math.prod(shifted.shape[axis] for axis in axes)
    if jax.export.is_symbolic_dim(length) or length > _FUSED_ROW:
        # This sum does not wait for the total, so one pass over the row gives both.
        return row_sum(jnp.where(shifted == 0, 0, jnp.exp(shifted)), axes) / total
    return row_sum(jnp.where(p > 0.5, 0, p), axes)


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def log_probabilities(x: Array, where: Array | None, axes: Axes) -> Array:
    shifted, total = shifted_and_total(x, where, axes)
    y = shifted - jnp.log(total)
    # A confident row's total has rounded to 1.
    of_leader = jnp.log1p(-_rest(jnp.exp(y), shifted, total, axes))
    return keep(where, jnp.where(y > math.log(_LEADING), of_leader, y), -jnp.inf)


def log_softmax_tangent(x: Array, dx: Array, where: Array | None, axes: Axes) -> Array:
    return keep(where, _minus_mean(probabilities(x, where, axes), dx, where, axes))


def log_softmax_cotangent(x: Array, dy: Array, where: Array | None, axes: Axes) -> Array:
    """dy − p Σ dy."""
    shifted, total = shifted_and_total(x, where, axes)
    dy, p = keep(where, dy), jnp.exp(shifted) / total
    whole = row_sum(dy, axes)
    of_leader = difference(dy, whole) + whole * _rest(p, shifted, total, axes)
    return keep(where, jnp.where(p > _LEADING, of_leader, dy - p * whole))


@log_probabilities.defjvp
def _log_probabilities_jvp(axes: Axes, primals: Any, tangents: Any) -> tuple[Array, Array]:
    x, where = primals
    return log_probabilities(x, where, axes), log_softmax_tangent(x, tangents[0], where, axes)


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
    x = strongly_typed(as_array("x", x))
    if where is not None:
        where = as_array("where", where)
        # As in jax.nn, x is broadcast too. Shapes that do not fit are left to as_where's message.
        with contextlib.suppress(ValueError):
            shape = jnp.broadcast_shapes(x.shape, where.shape)
            x = x if shape == x.shape else jnp.broadcast_to(x, shape)
    return SoftmaxCall(x, as_where(where, x), tuple(sorted(as_axes(axis, x))))


def evaluate_softmax(call: SoftmaxCall, *, is_log: bool) -> Array:
    x, where, axes = call
    if jnp.iscomplexobj(x):
        return (jax.nn.log_softmax if is_log else jax.nn.softmax)(x, axes, where)
    formula, dtype = log_probabilities if is_log else probabilities, floating_dtype(x.dtype)
    return formula(widen(x.astype(dtype)), where, axes).astype(dtype)
