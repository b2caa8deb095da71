"""The cross-entropies and logsumexp."""

from collections.abc import Hashable
from typing import Any, Literal, overload

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxacts._src.core.arguments import Axis, as_array, as_axes, as_flag
from jaxacts._src.core.differentiation import run_operation
from jaxacts._src.core.dispatch import choose_implementation, demanded_backend
from jaxacts._src.core.settings import SAVE, Choice, Implementation, Save, saves_output
from jaxacts._src.loss import arguments, formulas
from jaxacts._src.loss.arguments import IGNORED, Recipe
from jaxacts._src.loss.chunks import Projection
from jaxacts._src.loss.linear import LinearStatistics
from jaxacts._src.loss.operation import statistics_of
from jaxacts._src.loss.statistics import Rows, Statistics, merge_across, merge_along
from jaxacts._src.loss.tied import is_transposed
from jaxacts._src.lowering.sharding import shard_like
from jaxacts._src.runtime.dtypes import floating_dtype, widen


def _choose(
    save: str | None, implementation: str | None, logits: Array, obstacle: str | None = None
) -> Choice:
    reason = "one number for each row does not give the row's probabilities"
    saves_output(SAVE.choose(save), by_default=False, obstacle=reason)
    return choose_implementation(implementation, logits, obstacle) or Choice("reference")


def _own_labels(labels: Array, classes: int, recipe: Recipe) -> Array:
    """Counted from the first of this device's classes."""
    if recipe.axis_name is None:
        return labels
    return labels - lax.axis_index(recipe.axis_name) * classes


def _label_loss(own: Statistics, labels: Array, recipe: Recipe) -> Array:
    whole = own if recipe.axis_name is None else merge_across(own, recipe.axis_name, recipe.softcap)
    return formulas.label_loss(whole, labels, recipe)


def softmax_cross_entropy_with_integer_labels(
    logits: ArrayLike,
    labels: ArrayLike,
    axis: Axis = -1,
    where: ArrayLike | None = None,
    *,
    ignore_index: int | None = None,
    label_smoothing: ArrayLike = 0.0,
    z_loss: ArrayLike = 0.0,
    softcap: float | None = None,
    axis_name: Hashable | None = None,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """log Σ exp(logits) − logits[label], for each row.

    This is optax's function of the same name, with the options of language models. With
    z = softcap · tanh(logits / softcap), L = log Σ exp z and s = `label_smoothing`, the loss is
    L − (1 − s) · z[label] − s · mean(z) + z_loss · L².

    A row whose label is `ignore_index`, or that `where` excludes entirely, has loss 0 and gradient
    0. Any other label outside the classes, a negative one included, gives NaN. A row whose
    cotangent is 0 has gradient 0, whatever its label.

    Args:
        logits: A floating-point array with a score for each class.
        labels: An integer array with the class of each row: the shape of `logits` without `axis`.
        axis: The axis or axes that hold the classes.
        where: A boolean array with a flag for each class or for each row, which says what takes
            part.
        ignore_index: A label that marks rows to leave out.
        label_smoothing: The share of the target, from 0 to 1, that is spread over all the classes.
        z_loss: The weight of the penalty on L², which keeps the logits near log-probabilities.
        softcap: A positive bound that tanh puts on the logits, or None for none.
        axis_name: Inside `shard_map`, the mesh axis that splits the classes in order. The labels
            count over all of them.
        save: "input" or None. The backward pass of this function cannot work from its output.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        One loss for each row. It is float32 for 16-bit logits, and otherwise has their dtype.

    Examples:
        >>> logits, labels = jnp.array([[-2.0, 0.5, 3.0], [1.0, 1.0, 1.0]]), jnp.array([1, -100])
        >>> jaxacts.softmax_cross_entropy_with_integer_labels(logits, labels, ignore_index=-100)
        Array([2.5851, 0.    ], dtype=float32)
    """
    recipe = arguments.as_recipe(ignore_index, label_smoothing, z_loss, softcap, axis_name)
    logits = arguments.as_floats("logits", logits)
    shape, axes = logits.shape, as_axes(axis, logits)
    labels = arguments.as_labels(labels, shape, axes, recipe)
    flags = arguments.as_flags(where, shape, axes)
    if len(axes) != 1:
        flags = None if flags is None else arguments.merge_classes(flags, shape, axes)
        logits, axes = arguments.merge_classes(logits, shape, axes), (-1,)
    own = _own_labels(labels, logits.shape[axes[0]], recipe)
    rows = Rows(logits, own, None, flags, axes[0], recipe.softcap)
    return _label_loss(statistics_of(rows, _choose(save, implementation, logits)), labels, recipe)


def linear_softmax_cross_entropy(
    x: ArrayLike,
    weights: ArrayLike,
    labels: ArrayLike,
    *,
    bias: ArrayLike | None = None,
    chunk_size: int | None = None,
    where: ArrayLike | None = None,
    ignore_index: int | None = None,
    label_smoothing: ArrayLike = 0.0,
    z_loss: ArrayLike = 0.0,
    softcap: float | None = None,
    axis_name: Hashable | None = None,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """`softmax_cross_entropy_with_integer_labels` of the logits x @ weights + bias.

    The logits never exist whole: both passes compute them for one chunk of the classes at a time.
    That costs a training step one more matmul, four for three. The matmuls run in the wider of x's
    and the weights' dtypes, as `@` does, and follow `jax.default_matmul_precision`.

    Args:
        x: A floating-point array of shape (..., features).
        weights: A floating-point array of shape (features, classes). For tied embeddings, pass
            `embedding.T`.
        labels: An integer array of shape (...) with the class of each row.
        bias: A floating-point array of shape (classes,), or None.
        chunk_size: How many classes to hold at a time. None chooses about 1/32 of them.
        where: A boolean array with a flag for each row or for each of the logits, which says what
            takes part.
        ignore_index: A label that marks rows to leave out.
        label_smoothing: The share of the target, from 0 to 1, that is spread over all the classes.
        z_loss: The weight of the penalty on the square of the logits' logsumexp.
        softcap: A positive bound that tanh puts on the logits, or None for none.
        axis_name: Inside `shard_map`, the mesh axis that splits the classes in order. The labels
            count over all of them.
        save: "input" or None. The backward pass of this function cannot work from its output.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        One loss for each row. It is float32 for 16-bit logits, and otherwise has their dtype.

    Examples:
        >>> x, weights = jnp.array([[1.0, 2.0]]), jnp.array([[-2.0, 0.5, 1.0], [0.0, 0.0, 1.0]])
        >>> jaxacts.linear_softmax_cross_entropy(x, weights, jnp.array([1]))
        Array([2.5851], dtype=float32)
    """
    recipe = arguments.as_recipe(ignore_index, label_smoothing, z_loss, softcap, axis_name)
    variables = arguments.as_projection(x, weights, bias)
    x, weights = variables["x"], variables["weights"]
    if (
        chunk_size is not None
        and (chunk_size := arguments.as_integer("chunk_size", chunk_size)) < 1
    ):
        raise ValueError(f"chunk_size must be positive or None, not {chunk_size}")
    shape, dtype = (*x.shape[:-1], weights.shape[1]), jnp.result_type(x, weights)
    labels = shard_like(arguments.as_labels(labels, shape, (-1,), recipe), x, range(x.ndim - 1))
    constants = {"labels": _own_labels(labels, shape[-1], recipe)}
    if (flags := arguments.as_flags(where, shape, (-1,))) is not None:
        constants["where"] = flags
    if recipe.axis_name is not None:
        variables["x"] = widen(
            x
        )  # So that the devices' gradients are summed before they are rounded.
    class_axis = -2 if is_transposed(weights) else -1
    variables["weights"] = jnp.moveaxis(weights, -1, class_axis)
    logits = jax.ShapeDtypeStruct(shape, jnp.result_type(dtype, variables.get("bias", dtype)))
    op = LinearStatistics(
        implementation=_choose(save, implementation, logits),  # type: ignore[arg-type]
        variables=tuple(variables),
        constants=tuple(constants),
        softcap=recipe.softcap,
        projection=Projection(dtype, jax.default_matmul_precision.value, chunk_size, class_axis),
    )
    return _label_loss(Statistics.of(run_operation(op, **variables, **constants)), labels, recipe)


def _unlabelled_statistics(
    logits: Array, targets: Array | None, where: Array | None, axes: tuple[int, ...], choice: Choice
) -> Statistics:
    """The kernels reduce the longest axis. Flattening several would gather a sharded one."""
    if not axes:
        logits, targets, where = jax.tree.map(lambda a: a[..., None], (logits, targets, where))
        axes = (-1,)
    sizes = {a: logits.shape[a] for a in sorted(axes, reverse=True)}
    axis = max(sizes, key=lambda a: 0 if jax.export.is_symbolic_dim(sizes[a]) else sizes[a])
    labels = None
    if targets is None:
        labels = jnp.full(
            [n for a, n in enumerate(logits.shape, -logits.ndim) if a != axis], IGNORED, jnp.int32
        )
    parts = statistics_of(Rows(logits, labels, targets, where, axis, None), choice)
    others = tuple(a + (a < axis) for a in axes if a != axis)
    return merge_along(parts, others, None) if others else parts


def softmax_cross_entropy(
    logits: ArrayLike,
    labels: ArrayLike,
    axis: Axis = -1,
    where: ArrayLike | None = None,
    *,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """−Σ labels · log_softmax(logits), for each row.

    This is optax's function of the same name, for soft targets as in distillation and mixup. A
    class of weight 0 adds nothing, even if its logit is −inf. `labels` has a gradient too.

    Args:
        logits: A floating-point array with a score for each class.
        labels: An array with a weight for each class, which broadcasts to the shape of `logits`.
            The kernels run by default if its dtype is no wider than that of `logits`.
        axis: The axis or axes that hold the classes.
        where: A boolean array with a flag for each class or for each row, which says what takes
            part.
        save: "input" or None. The backward pass of this function cannot work from its output.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        One loss for each row. It is float32 for 16-bit inputs, and otherwise has their dtype.

    Examples:
        >>> jaxacts.softmax_cross_entropy(jnp.array([-2.0, 0.5, 3.0]), jnp.array([0.0, 0.5, 0.5]))
        Array(1.3351, dtype=float32)
    """
    logits = arguments.as_floats("logits", logits)
    axes, targets = as_axes(axis, logits), arguments.as_targets(labels, logits)
    flags, choice = (
        arguments.as_flags(where, logits.shape, axes),
        _choose(save, implementation, logits),
    )
    # A kernel takes both in one dtype. XLA widens the logits as it reads them, and makes no copy.
    if demanded_backend(choice) or targets.dtype == jnp.float64:
        logits = logits.astype(targets.dtype)
    return formulas.target_loss(_unlabelled_statistics(logits, targets, flags, axes, choice))


@overload
def logsumexp(
    a: ArrayLike,
    axis: Axis = ...,
    b: ArrayLike | None = ...,
    keepdims: bool = ...,
    return_sign: Literal[False] = ...,
    where: ArrayLike | None = ...,
    *,
    save: Save | None = ...,
    implementation: Implementation | None = ...,
) -> Array: ...


@overload
def logsumexp(
    a: ArrayLike,
    axis: Axis = ...,
    b: ArrayLike | None = ...,
    keepdims: bool = ...,
    return_sign: bool = ...,
    where: ArrayLike | None = ...,
    *,
    save: Save | None = ...,
    implementation: Implementation | None = ...,
) -> Array | tuple[Array, Array]: ...


def logsumexp(
    a: ArrayLike,
    axis: Axis = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
    where: ArrayLike | None = None,
    *,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array | tuple[Array, Array]:
    """log Σ b · exp(a), summed in float32 or wider.

    Args:
        a: The input array.
        axis: The axis or axes to sum over, or None for all.
        b: Factors that broadcast with `a`, or None. With them, jax.numpy runs and no kernel does.
        keepdims: Whether the result keeps the summed axes, with length 1.
        return_sign: Whether to return the logarithm of the sum's magnitude, and the sum's sign.
        where: A boolean array that broadcasts with `a`, and says which elements take part.
        save: "input" or None. The backward pass of this function cannot work from its output.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        An array of a's dtype, or with `return_sign` a pair of them. A sum of nothing gives −inf.

    Examples:
        >>> jaxacts.logsumexp(jnp.array([-2.0, 0.5, 3.0]))
        Array(3.0851, dtype=float32)
    """
    a, keepdims, return_sign = (
        as_array("a", a),
        as_flag("keepdims", keepdims),
        as_flag("return_sign", return_sign),
    )
    choice = _choose(
        save, implementation, a, None if b is None else "the kernels take no factors b"
    )
    if b is not None or jnp.iscomplexobj(a):
        factors = None if b is None else as_array("b", b)
        dtype = floating_dtype(jnp.result_type(a, a if factors is None else factors))
        wide = a.astype(jnp.promote_types(dtype, jnp.float32))
        plain: Any = jax.nn.logsumexp
        results = plain(wide, axis, factors, keepdims, return_sign, where)
        return jax.tree.map(lambda result: result.astype(dtype), results)
    a, flags = arguments.broadcast_with(a.astype(floating_dtype(a.dtype)), where)
    axes = as_axes(axis, a)
    y = formulas.log_sum_exp(_unlabelled_statistics(a, None, flags, axes, choice))
    y = (jnp.expand_dims(y, axes) if keepdims else y).astype(a.dtype)
    if not return_sign:
        return y
    return y, lax.stop_gradient(
        jnp.where(jnp.isnan(y), y, jnp.where(y == -jnp.inf, 0, jnp.ones_like(y)))
    )
