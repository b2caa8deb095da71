"""Applies an Activation in plain jax.numpy, to any input that jax.nn takes."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxacts._src.activations.definition import Activation
from jaxacts._src.core.arguments import as_array, as_bias, strongly_typed
from jaxacts._src.core.columns import add_columns
from jaxacts._src.runtime.dtypes import arithmetic_dtype, floating_dtype


def as_input(activation: Activation, x: ArrayLike) -> Array:
    x = as_array("x", x)
    return x if activation.keeps_weak_type else strongly_typed(x)


def evaluate(activation: Activation, x: ArrayLike, bias: ArrayLike | None = None) -> Array:
    activation, x = activation.checked(), as_input(activation, x)
    bias = None if bias is None else as_bias(bias, x)
    arrays = [p for p in activation.parameters if not isinstance(p, int | float)]
    try:
        shape = jnp.broadcast_shapes(x.shape, *(array.shape for array in arrays))
    except ValueError as error:
        shapes = ", ".join(f"{name} {jnp.shape(p)}" for name, p in vars(activation).items())
        raise ValueError(f"{shapes} cannot be broadcast with x of shape {x.shape}") from error
    is_float = jnp.issubdtype(x.dtype, jnp.inexact)
    dtype = jnp.result_type(x, *arrays, *([] if is_float or bias is None else [bias]))
    stays_integer = activation.keeps_integers and not jnp.issubdtype(dtype, jnp.inexact)
    if stays_integer or jnp.issubdtype(dtype, jnp.complexfloating):
        return activation.plain(x if bias is None else x + bias)
    dtype = floating_dtype(dtype)
    if jax.typeof(x).weak_type and not is_float:
        x = x * 1.0  # Unlike astype, keeps a Python integer weak.
    wide = x if x.dtype == arithmetic_dtype(dtype) else x.astype(arithmetic_dtype(dtype))
    if bias is not None:
        wide = add_columns(wide, bias)
    y = activation.at(wide if shape == x.shape else jnp.broadcast_to(wide, shape))
    return y if y.dtype == dtype and jax.typeof(x).weak_type else y.astype(dtype)
