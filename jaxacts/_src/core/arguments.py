"""Checks of users' arguments, shared by the public functions and the reference."""

import difflib
import operator
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

Axis = int | Sequence[int] | np.ndarray | Array | None


def as_array(argument: str, value: Any) -> Array:
    problem = f"{argument} must be an array or a number, not {type(value).__name__}"
    if value is None or isinstance(value, list | tuple | str | bytes):
        raise TypeError(problem)
    try:
        array = jnp.asarray(value)
    except (TypeError, ValueError) as error:
        if isinstance(value, np.ndarray):
            problem = f"{argument} must hold numbers, but has dtype {value.dtype}"
        raise TypeError(problem) from error
    if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        raise TypeError(f"{argument} must be an array of numbers, not a random key ({array.dtype})")
    return array


def strongly_typed(x: Array) -> Array:
    """x without a Python number's weak type, which some of jax.nn's functions drop."""
    return jax.lax.convert_element_type(x, x.dtype) if jax.typeof(x).weak_type else x


def one_of(
    argument: str, value: Any, choices: Collection[str], hints: Mapping[str, str] | None = None
) -> str:
    """The choice that `value` names, in any letter case and with any spaces around it.

    `hints` has advice for wrong values that are no spelling mistakes.
    """
    listed = ", ".join(map(repr, choices))
    if not isinstance(value, str):
        raise TypeError(f"{argument} must be one of {listed}, not {value!r}")
    name = value.strip().lower()
    if name not in choices:
        if hints and name in hints:
            raise ValueError(f"{argument} must be one of {listed}, not {value!r}. {hints[name]}")
        close = difflib.get_close_matches(name[:64], choices, n=1)
        hint = f" Did you mean {close[0]!r}?" if close else ""
        raise ValueError(f"{argument} must be one of {listed}, not {value!r}.{hint}")
    return name


def as_flag(argument: str, value: Any) -> bool:
    # A string such as PyTorch's approximate="none" would otherwise count as true.
    if not isinstance(value, int | np.bool_ | np.integer) or value not in (0, 1):
        raise TypeError(f"{argument} must be True or False, not {value!r}")
    return bool(value)


def as_axes(axis: Axis, x: Array) -> tuple[int, ...]:
    """Axes counted from the end, which stay right when vmap adds one in front."""
    if axis is None:
        return tuple(range(-x.ndim, 0))
    if isinstance(axis, jax.core.Tracer):
        raise TypeError("axis must be known when the function is traced; make it a static argument")
    is_array = isinstance(axis, np.ndarray | Array) and axis.ndim > 0
    listed: Any = axis if is_array or isinstance(axis, Sequence) else [axis]
    try:
        axes = [operator.index(a) for a in listed]
    except TypeError as error:
        raise TypeError(f"axis must be an integer or a tuple of integers, not {axis!r}") from error
    if not all(-x.ndim <= a < x.ndim for a in axes):
        raise ValueError(f"axis {axis} is out of range for an array of shape {x.shape}")
    from_end = tuple(a % x.ndim - x.ndim for a in axes)
    if len(set(from_end)) < len(from_end):
        raise ValueError(f"axis {axis} names an axis twice")
    return from_end


def as_bias(bias: Any, x: Array) -> Array:
    array = as_array("bias", bias)
    if x.ndim == 0 or array.shape != x.shape[-1:]:
        raise ValueError(
            f"bias must be 1-D and as long as the input's last axis, but has shape {array.shape} "
            f"for an input of shape {x.shape}"
        )
    return require_real("bias", array) if not jnp.iscomplexobj(x) else array


def require_real(argument: str, array: Array) -> Array:
    if jnp.iscomplexobj(array):
        raise TypeError(f"{argument} must be real, not {array.dtype}")
    return array
