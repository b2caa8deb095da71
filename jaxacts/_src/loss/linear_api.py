"""The functions of logits x @ weights + bias that never hold them whole."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxacts._src.core.settings import Implementation, Save
from jaxacts._src.internals import was_just_transposed
from jaxacts._src.loss import arguments, formulas
from jaxacts._src.loss.arguments import IGNORED
from jaxacts._src.loss.heads import Head, Softmax
from jaxacts._src.loss.linear import linear_summaries
from jaxacts._src.loss.summary import Summary, weighted
from jaxacts._src.lowering.sharding import shard_like
from jaxacts._src.runtime.dtypes import arithmetic_dtype


class SoftmaxStatistics(NamedTuple):
    """What `linear_softmax_statistics` returns. Each field has one number for each row."""

    log_prob: Array | None
    entropy: Array
    logsumexp: Array
    argmax: Array


def _as_labels(labels: ArrayLike, head: Head, ignore_index: Any, axis_name: Any) -> Array:
    axis_name = arguments.as_axis_name(axis_name)
    encoded = arguments.as_labels(labels, head.shape, (-1,), ignore_index, axis_name)
    return shard_like(encoded, head.x, range(encoded.ndim))


def _as_stored(head: Head) -> Head:
    """The XLA of JAX 0.10 copies a transposed embedding before a loop reads it.

    A wrong answer of the hint costs that copy, and changes no result.
    """
    is_tied = was_just_transposed(head.weights)
    return head._replace(weights=head.weights.T, class_axis=-2) if is_tied else head


def _summaries(
    heads: Sequence[Head],
    softcaps: Sequence[Any],
    extras: Sequence[tuple[str, ...]],
    labels: Array | None,
    where: ArrayLike | None,
    temperature: ArrayLike,
    chunk_size: int | None,
    axis_name: Any,
    save: Save | None,
    implementation: Implementation | None,
) -> list[Summary]:
    """One softmax for each head."""
    flags = arguments.as_flags(where, heads[0].shape, (-1,))
    softmaxes = [
        Softmax(
            index,
            jnp.int32(IGNORED) if labels is None else labels,
            flags,
            arguments.as_softcap(softcaps[index]),
            arguments.as_scale(temperature, arithmetic_dtype(head.logits_dtype)),
            extras=extras[index],
        )
        for index, head in enumerate(heads)
    ]
    choices = [
        arguments.choose(save, implementation, jax.ShapeDtypeStruct(head.shape, head.logits_dtype))
        for head in heads
    ]
    return linear_summaries(
        list(map(_as_stored, heads)),
        softmaxes,
        choices[0],
        arguments.as_chunk_size(chunk_size),
        arguments.as_axis_name(axis_name),
    )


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
    temperature: ArrayLike = 1.0,
    preferred_element_type: DTypeLike | None = None,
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
        chunk_size: How many classes to hold at a time. None needs about an eighth of the logits'
            memory.
        where: A boolean array with a flag for each row or for each of the logits, which says what
            takes part.
        ignore_index: A label that marks rows to leave out.
        label_smoothing: The share of the target, from 0 to 1, that is spread over all the classes.
        z_loss: The weight of the penalty on the square of the logits' logsumexp.
        softcap: A positive bound that tanh puts on the logits, or None for none.
        temperature: A positive number that divides the logits after the cap. It may be traced.
        preferred_element_type: The dtype of the matmul's result, as in `jnp.dot`, or None.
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
    smoothing, penalty = arguments.as_smoothing(label_smoothing), arguments.as_z_loss(z_loss)
    head = arguments.as_head(x, weights, bias, preferred_element_type)
    labels = _as_labels(labels, head, ignore_index, axis_name)
    extras = () if smoothing is None else ("spread",)
    settings = where, temperature, chunk_size, axis_name, save, implementation
    (row,) = _summaries([head], [softcap], [extras], labels, *settings)
    return formulas.counted(row, labels, formulas.label_loss(row, labels, smoothing, penalty))


def linear_softmax_statistics(
    x: ArrayLike,
    weights: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    bias: ArrayLike | None = None,
    chunk_size: int | None = None,
    where: ArrayLike | None = None,
    ignore_index: int | None = None,
    softcap: float | None = None,
    temperature: ArrayLike = 1.0,
    preferred_element_type: DTypeLike | None = None,
    axis_name: Hashable | None = None,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> SoftmaxStatistics:
    """The label's log-probability, entropy, logsumexp and argmax of the logits x @ weights + bias.

    With z = softcap · tanh(logits / softcap) / temperature and p = softmax(z), they are
    log p[label], −Σ p · log p, log Σ exp z and the first class with the largest z. As in
    `linear_softmax_cross_entropy`, the logits never exist whole. Under `jax.jit`, a field that is
    not read costs nothing.

    Args:
        x: A floating-point array of shape (..., features).
        weights: A floating-point array of shape (features, classes). For tied embeddings, pass
            `embedding.T`.
        labels: An integer array of shape (...) with the class of each row, or None.
        bias: A floating-point array of shape (classes,), or None.
        chunk_size: How many classes to hold at a time. None needs about an eighth of the logits'
            memory.
        where: A boolean array with a flag for each row or for each of the logits, which says what
            takes part.
        ignore_index: A label that marks rows to leave out.
        softcap: A positive bound that tanh puts on the logits, or None for none.
        temperature: A positive number that divides the logits after the cap. It may be traced.
        preferred_element_type: The dtype of the matmul's result, as in `jnp.dot`, or None.
        axis_name: Inside `shard_map`, the mesh axis that splits the classes in order. The labels
            and the argmax count over all of them.
        save: "input" or None. The backward pass of this function cannot work from its output.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        A named tuple of `log_prob`, `entropy`, `logsumexp` and `argmax`, each with one number for
        each row. `log_prob` is None without labels, and NaN for a label that is no class. The first
        three have gradients, are float32 for 16-bit logits, and are 0 for a row that is left out.

    Examples:
        >>> x, weights = jnp.array([[1.0, 2.0]]), jnp.array([[-2.0, 0.5, 1.0], [0.0, 0.0, 1.0]])
        >>> found = jaxacts.linear_softmax_statistics(x, weights, jnp.array([1]))
        >>> found.log_prob, found.entropy, found.argmax
        (Array([-2.5851], dtype=float32), Array([0.3045], dtype=float32), Array([2], dtype=int32))
    """
    head = arguments.as_head(x, weights, bias, preferred_element_type)
    encoded = None if labels is None else _as_labels(labels, head, ignore_index, axis_name)
    settings = where, temperature, chunk_size, axis_name, save, implementation
    (row,) = _summaries([head], [softcap], [("total", weighted(0), "argmax")], encoded, *settings)
    log_prob = None if encoded is None else -formulas.label_loss(row, encoded)
    return SoftmaxStatistics(
        None if log_prob is None else formulas.counted(row, encoded, log_prob),
        formulas.counted(row, encoded, formulas.cross_entropy([row], 0, 0)),
        formulas.counted(row, encoded, formulas.log_sum_exp(row, has_labels=True)),
        row["argmax"],
    )


def linear_kl_divergence(
    x: ArrayLike,
    weights: ArrayLike,
    target_x: ArrayLike,
    target_weights: ArrayLike,
    *,
    bias: tuple[ArrayLike | None, ArrayLike | None] | None = None,
    chunk_size: int | None = None,
    where: ArrayLike | None = None,
    softcap: tuple[float | None, float | None] | None = None,
    temperature: ArrayLike = 1.0,
    preferred_element_type: DTypeLike | None = None,
    axis_name: Hashable | None = None,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """Σ p · log(p / q), where p is the softmax of the target's logits and q that of x @ weights.

    This is the loss of distillation, with the teacher as the target. Neither side's logits ever
    exist whole. Both sides have gradients, and under `jax.jit` one that is not taken costs nothing.

    Args:
        x: A floating-point array of shape (..., features).
        weights: A floating-point array of shape (features, classes). For tied embeddings, pass
            `embedding.T`.
        target_x: The target's x. It has the same rows, and any number of features.
        target_weights: The target's weights, with the same classes.
        bias: None, or a pair of the bias and the target's. Each has shape (classes,) or is None.
        chunk_size: How many classes to hold at a time. None needs about an eighth of one side's
            logits' memory.
        where: A boolean array with a flag for each row or for each of the logits, which says what
            takes part on both sides.
        softcap: None, or a pair of bounds that tanh puts on the logits and on the target's. Each
            is positive or None.
        temperature: A positive number that divides both sides' logits after the cap. It may be
            traced. The result is not multiplied by its square.
        preferred_element_type: The dtype of the matmuls' results, as in `jnp.dot`, or None.
        axis_name: Inside `shard_map`, the mesh axis that splits both sides' classes in order.
        save: "input" or None. The backward pass of this function cannot work from its output.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        One divergence for each row, which is 0 if `where` excludes it. It is float32 for 16-bit
        logits, and otherwise has their dtype.

    Examples:
        >>> x, weights = jnp.array([[1.0, 2.0]]), jnp.array([[-2.0, 0.5, 1.0], [0.0, 0.0, 1.0]])
        >>> jaxacts.linear_kl_divergence(x, weights, x / 2, weights)
        Array([0.1829], dtype=float32)
    """
    heads = arguments.as_heads(x, weights, target_x, target_weights, bias, preferred_element_type)
    extras = [("total",), ("total", weighted(0), weighted(1))]
    settings = where, temperature, chunk_size, axis_name, save, implementation
    rows = _summaries(heads, arguments.as_pair("softcap", softcap), extras, None, *settings)
    divergence = formulas.cross_entropy(rows, 1, 0) - formulas.cross_entropy(rows, 1, 1)
    return formulas.counted(rows[1], None, divergence)
