"""Checks the losses' arguments, and brings them into one form."""

import math
import operator
from collections.abc import Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxacts._src.core.arguments import as_array, require_real
from jaxacts._src.softmax.reference import Axes

# What a label becomes if it is ignored, or else is no class.
IGNORED, INVALID = -1, -2
# `optimize` passes this as `ignore_index`. No label is then ignored, and one that is no class has
# the loss NaN but the gradient of its row's logsumexp, as in optax.
AS_IN_OPTAX: Any = object()

Shape = tuple[int, ...]


class Recipe(NamedTuple):
    """The keyword arguments of the losses with integer labels."""

    ignore_index: int | None
    label_smoothing: ArrayLike
    z_loss: ArrayLike
    softcap: float | None
    axis_name: Hashable | None
    as_in_optax: bool


def as_recipe(
    ignore_index: Any, label_smoothing: Any, z_loss: Any, softcap: Any, axis_name: Any
) -> Recipe:
    if as_in_optax := ignore_index is AS_IN_OPTAX:
        ignore_index = None
    if ignore_index is not None:
        ignore_index = as_integer("ignore_index", ignore_index)
    if (
        known := _known_number("label_smoothing", label_smoothing)
    ) is not None and not 0 <= known <= 1:
        raise ValueError(f"label_smoothing must be from 0 to 1, not {known}")
    if (known := _known_number("z_loss", z_loss)) is not None and not 0 <= known < math.inf:
        raise ValueError(f"z_loss must be finite and not negative, but is {known}")
    if softcap is not None:
        if (softcap := _known_number("softcap", softcap)) is None:
            raise TypeError("softcap must be a Python number or None, not a traced array")
        if not 1e-30 <= softcap <= 1e30:
            raise ValueError(
                f"softcap must be positive, from 1e-30 to 1e30, or None, not {softcap}"
            )
    if axis_name is not None:
        axis_name = tuple(axis_name) if isinstance(axis_name, list) else axis_name
        try:
            jax.lax.axis_size(axis_name)
        except NameError as error:
            raise ValueError(
                f"axis_name {axis_name!r} is no axis of a surrounding shard_map. Outside one, "
                "leave it out: the loss follows the arrays' sharding by itself."
            ) from error
    return Recipe(ignore_index, label_smoothing, z_loss, softcap, axis_name, as_in_optax)


def as_integer(argument: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError as error:
        raise TypeError(f"{argument} must be an integer or None, not {value!r}") from error


def _known_number(argument: str, value: Any) -> float | None:
    """A scalar's value, or None if it is traced."""
    is_traced = isinstance(value, jax.core.Tracer)
    array = value if is_traced else np.asarray(value)
    if not any(jnp.issubdtype(array.dtype, kind) for kind in (jnp.integer, jnp.floating)):
        raise TypeError(f"{argument} must be a real number, not {value!r}")
    if array.ndim != 0:
        raise ValueError(f"{argument} must be one number, but has shape {array.shape}")
    return None if is_traced else float(array)


def as_floats(argument: str, value: ArrayLike) -> Array:
    array = require_real(argument, as_array(argument, value))
    if not jnp.issubdtype(array.dtype, jnp.floating):
        raise TypeError(f"{argument} must be floating-point, not {array.dtype}")
    return array


def _as_booleans(where: ArrayLike) -> Array:
    if (flags := as_array("where", where)).dtype != bool:
        raise TypeError(f"where must be boolean, not {flags.dtype}")
    return flags


def _fits(shape: Shape, full: Shape) -> bool:
    return len(shape) == len(full) and all(n in (1, m) for n, m in zip(shape, full, strict=True))


def _without(shape: Shape, axes: Axes) -> Shape:
    return tuple(size for axis, size in enumerate(shape, -len(shape)) if axis not in axes)


def as_flags(where: ArrayLike | None, logits: Shape, axes: Axes) -> Array | None:
    """`where` with the logits' rank, and not broadcast. With the rows' rank it is per row."""
    if where is None:
        return None
    given, rows = _as_booleans(where), _without(logits, axes)
    missing = axes if given.ndim == len(rows) else range(len(logits) - given.ndim)
    flags = jnp.expand_dims(given, tuple(missing))
    if not _fits(flags.shape, logits):
        raise ValueError(
            f"where must have a flag for each row, shape {rows}, or broadcast to the logits' shape "
            f"{logits}, but has shape {given.shape}"
        )
    return flags


def as_labels(labels: ArrayLike, logits: Shape, axes: Axes, recipe: Recipe) -> Array:
    """int32, with a class, IGNORED or INVALID for each row."""
    labels, rows = as_array("labels", labels), _without(logits, axes)
    if not jnp.issubdtype(labels.dtype, jnp.integer):
        raise TypeError(f"labels must be integers, not {labels.dtype}")
    if not _fits(labels.shape, rows):
        raise ValueError(
            f"labels must have shape {rows} for logits of shape {logits} with the classes on axis "
            f"{', '.join(map(str, axes))}, but have shape {labels.shape}"
        )
    classes = math.prod(logits[axis] for axis in axes)
    if recipe.axis_name is not None:
        classes *= jax.lax.axis_size(recipe.axis_name)
    if not jax.export.is_symbolic_dim(classes) and not 0 < classes < 2**31:
        raise ValueError(f"logits must have from 1 to 2**31 - 1 classes, but have shape {logits}")

    # Compared in the labels' own dtype, with numbers that fit it: a cast could wrap one into range.
    limits = jnp.iinfo(labels.dtype)
    last = jax.core.min_dim(classes - 1, min(limits.max, 2**31 - 1))
    encoded = jnp.where((labels >= 0) & (labels <= last), labels.astype(jnp.int32), INVALID)
    if recipe.ignore_index is not None and limits.min <= recipe.ignore_index <= limits.max:
        encoded = jnp.where(labels == labels.dtype.type(recipe.ignore_index), IGNORED, encoded)
    return encoded if encoded.shape == rows else jnp.broadcast_to(encoded, rows)


def as_targets(labels: ArrayLike, logits: Array) -> Array:
    """A weight for each class, with the logits' shape, and their dtype if that loses nothing."""
    targets = require_real("labels", as_array("labels", labels))
    if not _fits((1,) * (logits.ndim - targets.ndim) + targets.shape, logits.shape):
        raise ValueError(
            f"labels must have a weight for each class, and so broadcast to the logits' shape "
            f"{logits.shape}, but have shape {targets.shape}"
        )
    is_count = jnp.issubdtype(targets.dtype, jnp.integer) and logits.dtype.itemsize < 4
    targets = targets.astype(jnp.float32 if is_count else jnp.result_type(targets, logits))
    return targets if targets.shape == logits.shape else jnp.broadcast_to(targets, logits.shape)


def as_projection(x: ArrayLike, weights: ArrayLike, bias: ArrayLike | None) -> dict[str, Array]:
    x, weights = as_floats("x", x), as_floats("weights", weights)
    if x.ndim == 0 or weights.ndim != 2 or weights.shape[0] != x.shape[-1]:
        raise ValueError(
            f"weights must have shape (features, classes) for x of shape (..., features), but have "
            f"shape {weights.shape} for x of shape {x.shape}"
        )
    if bias is None:
        return {"x": x, "weights": weights}
    if (bias := as_floats("bias", bias)).shape != weights.shape[1:]:
        raise ValueError(f"bias must have shape {weights.shape[1:]}, not {bias.shape}")
    return {"x": x, "weights": weights, "bias": bias}


def broadcast_with(a: Array, where: ArrayLike | None) -> tuple[Array, Array | None]:
    """`a` with the shape that the two have together, and `where` with its rank."""
    if where is None:
        return a, None
    flags = _as_booleans(where)
    try:
        shape = jnp.broadcast_shapes(a.shape, flags.shape)
    except ValueError as error:
        raise ValueError(
            f"where of shape {flags.shape} does not broadcast with a's {a.shape}"
        ) from error
    return a if a.shape == shape else jnp.broadcast_to(a, shape), jax.lax.broadcast_to_rank(
        flags, len(shape)
    )


def merge_classes(array: Array, logits: Shape, axes: Axes) -> Array:
    """Flattens the class axes of an array that broadcasts to the logits into the last."""
    if any(array.shape[axis] != 1 for axis in axes):
        shape = [(logits if a in axes else array.shape)[a] for a in range(-array.ndim, 0)]
        array = jnp.broadcast_to(array, shape)
    array = jnp.moveaxis(array, axes, range(-len(axes), 0))
    rows = array.ndim - len(axes)
    return array.reshape(*array.shape[:rows], math.prod(array.shape[rows:]))
