"""The cross-entropies of given logits, and logsumexp."""

from collections.abc import Hashable
from typing import Any, Literal, overload

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxacts._src.core.arguments import Axis, as_array, as_axes, as_flag
from jaxacts._src.core.dispatch import demanded_backend
from jaxacts._src.core.settings import Choice, Implementation, Save
from jaxacts._src.loss import arguments, formulas, reference, split
from jaxacts._src.loss.arguments import IGNORED, INVALID, choose
from jaxacts._src.loss.operation import summary_of
from jaxacts._src.loss.statistics import Rows
from jaxacts._src.loss.summary import Summary, merge_along
from jaxacts._src.lowering.sharding import shard_like
from jaxacts._src.runtime.dtypes import floating_dtype


def _as_labels(labels: ArrayLike, logits: Array, axes: tuple[int, ...], *options: Any) -> Array:
    encoded = arguments.as_labels(labels, logits.shape, axes, *options)
    return shard_like(encoded, logits, [a for a in range(-logits.ndim, 0) if a not in axes])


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
    smoothing, penalty = arguments.as_smoothing(label_smoothing), arguments.as_z_loss(z_loss)
    softcap, axis_name = arguments.as_softcap(softcap), arguments.as_axis_name(axis_name)
    logits = arguments.as_floats("logits", logits)
    axes, choice = as_axes(axis, logits), choose(save, implementation, logits)
    labels = _as_labels(labels, logits, axes, ignore_index, axis_name)
    flags = arguments.as_flags(where, logits.shape, axes)
    if len(axes) != 1:
        (logits, flags), axes = arguments.classes_last(logits, flags, axes), (-1,)
    axis, classes = axes[0], logits.shape[axes[0]]
    rows = Rows(logits, split.own_labels(labels, classes, axis_name), None, flags, axis, softcap)
    own = summary_of(rows, choice, needs_spread=smoothing is not None)
    (row,) = split.merge_across([own], classes, axis_name)
    return formulas.counted(row, labels, formulas.label_loss(row, labels, smoothing, penalty))


def indexed_loss(logits: Array, labels: Array, axis: int, implementation: Any = None) -> Array:
    """The loss as optax computes it, by indexing with the labels.

    A negative label counts from the last class. One that is no class has the loss NaN, but the
    gradient of its row's logsumexp.
    """
    axes = as_axes(axis, logits)
    if jnp.issubdtype(labels.dtype, jnp.signedinteger):
        labels = labels.astype(jnp.promote_types(labels.dtype, jnp.int32))
        labels = jnp.where(labels < 0, labels + logits.shape[axis], labels)
    labels = _as_labels(labels, logits, axes, None, None)
    rows = Rows(logits, labels, None, None, axes[0], None)
    loss = formulas.label_loss(summary_of(rows, choose(None, implementation, logits)), None)
    return loss + 0 / (labels != INVALID).astype(loss.dtype)  # debug_nans sees an unused NaN.


def _unlabelled_summary(
    logits: Array, targets: Array | None, where: Array | None, axes: tuple[int, ...], choice: Choice
) -> Summary:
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
    parts = summary_of(Rows(logits, labels, targets, where, axis, None), choice)
    others = tuple(a + (a < axis) for a in axes if a != axis)
    return merge_along([parts], others)[0] if others else parts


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
        choose(save, implementation, logits),
    )
    # A kernel takes both in one dtype. XLA widens the logits as it reads them, and makes no copy.
    if demanded_backend(choice) or targets.dtype == jnp.float64:
        logits = logits.astype(targets.dtype)
    return formulas.target_loss(_unlabelled_summary(logits, targets, flags, axes, choice))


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
    choice = choose(save, implementation, a, None if b is None else "the kernels take no factors b")
    if b is not None or jnp.iscomplexobj(a):
        return reference.log_sum_exp(a, axis, b, keepdims, return_sign, where)
    a, flags = arguments.broadcast_with(a.astype(floating_dtype(a.dtype)), where)
    axes = as_axes(axis, a)
    y = formulas.log_sum_exp(_unlabelled_summary(a, None, flags, axes, choice))
    y = (jnp.expand_dims(y, axes) if keepdims else y).astype(a.dtype)
    if not return_sign:
        return y
    return y, lax.stop_gradient(
        jnp.where(jnp.isnan(y), y, jnp.where(y == -jnp.inf, 0, jnp.ones_like(y)))
    )
