"""The calls that replace a match. They use only the public functions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxacts._src.activations.lookup import ELEMENTWISE
from jaxacts._src.gated.api import gated, glu
from jaxacts._src.loss import api as losses
from jaxacts._src.loss.arguments import AS_IN_OPTAX
from jaxacts._src.softmax.api import log_softmax, softmax

Order = tuple[int, ...] | None
_SOFTMAXES = {"softmax": softmax, "log_softmax": log_softmax}


def _in_order(order: Order, function: Callable[..., Array], *arrays: Array | None) -> Array:
    """XLA cancels these transpositions against the layout that the arrays really have."""
    if order is None:
        return function(*arrays)
    moved = (None if array is None else lax.transpose(array, order) for array in arrays)
    return lax.transpose(function(*moved), np.argsort(order).tolist())


def _flat(bias: Array | None) -> Array | None:
    return None if bias is None else bias.reshape(-1)


def activation(
    name: str, order: Order, x: Array, bias: Array | None = None, **keywords: Any
) -> Array:
    if bias is not None:
        keywords["bias"] = _flat(bias)
    return _in_order(order, partial(ELEMENTWISE[name][0], **keywords), x)


def gated_unit(
    order: Order,
    x: Array,
    up: Array | None = None,
    bias: Array | None = None,
    up_bias: Array | None = None,
    *,
    activation: str,
    implementation: Any,
    **keywords: Any,
) -> Array:
    biases: Any = _flat(bias)
    if up is not None and (bias is not None or up_bias is not None):
        biases = biases, _flat(up_bias)
    function = partial(ELEMENTWISE[activation][0], **keywords)
    unit = partial(gated, activation=function, bias=biases, implementation=implementation)
    return _in_order(order, unit, x, up)


def gated_linear_unit(order: Order, x: Array, *, implementation: Any) -> Array:
    return _in_order(order, partial(glu, implementation=implementation), x)


def row_function(name: str, order: Order, x: Array, axis: Any, **keywords: Any) -> Array:
    if order is not None:
        axis = tuple(order.index(own) for own in np.atleast_1d(axis))
    return _in_order(order, partial(_SOFTMAXES[name], axis=axis, **keywords), x)


def _wrapped(labels: Array, classes: Any) -> Array:
    """optax indexes with its labels, so a negative one counts from the last class."""
    if not jnp.issubdtype(labels.dtype, jnp.signedinteger):
        return labels
    labels = labels.astype(jnp.promote_types(labels.dtype, jnp.int32))
    return jnp.where(labels < 0, labels + classes, labels)


def integer_loss(x: Array, labels: Array, axis: int, *, implementation: Any) -> Array:
    return losses.softmax_cross_entropy_with_integer_labels(
        x,
        _wrapped(labels, x.shape[axis]),
        axis,
        ignore_index=AS_IN_OPTAX,
        implementation=implementation,
    )


def soft_loss(x: Array, labels: Array, axis: Any, *, implementation: Any) -> Array:
    return losses.softmax_cross_entropy(x, labels, axis, implementation=implementation)


def linear_loss(
    views: list[tuple[str, dict[str, Any]]],
    is_transposed: bool,
    precision: str | None,
    x: Array,
    weights: Array,
    labels: Array,
    bias: Array | None = None,
    **keywords: Any,
) -> Array:
    """`views` are the slices and reshapes of the logits' rows, which x now takes in their place."""
    for name, params in views:
        if name == "reshape":
            x = x.reshape(*params["new_sizes"][:-1], x.shape[-1])
        else:
            limits = (*params["limit_indices"][:-1], x.shape[-1])
            x = lax.slice(x, params["start_indices"], limits, params["strides"])
    weights = weights.T if is_transposed else weights
    labels = _wrapped(labels, weights.shape[1])
    with jax.default_matmul_precision(precision):
        return losses.linear_softmax_cross_entropy(
            x, weights, labels, bias=_flat(bias), ignore_index=AS_IN_OPTAX, **keywords
        )
