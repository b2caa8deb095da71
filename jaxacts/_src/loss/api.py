"""The cross-entropy of logits and integer labels."""

from jax import Array
from jax.typing import ArrayLike

from jaxacts._src.core.arguments import Axis
from jaxacts._src.core.settings import Implementation, Save
from jaxacts._src.loss.operation import apply
from jaxacts._src.loss.reference import loss_call


def softmax_cross_entropy_with_integer_labels(
    logits: ArrayLike,
    labels: ArrayLike,
    axis: Axis = -1,
    where: ArrayLike | None = None,
    *,
    ignore_index: int | None = None,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """log Σ exp(logits) − logits[label], for each row.

    This is optax's function of the same name. A row whose label is `ignore_index`, or that `where`
    excludes entirely, has loss 0 and gradient 0. Any other label outside the classes, a negative
    one included, gives NaN.

    Args:
        logits: A floating-point array with a score for each class.
        labels: An integer array with the class of each row: the shape of `logits` without `axis`.
        axis: The axis or axes that hold the classes.
        where: A boolean array with a flag for each class or for each row, which says what takes
            part.
        ignore_index: A label that marks rows to leave out.
        save: "input" or None. The backward pass of this function cannot work from its output.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        One loss for each row. It is float32 for 16-bit logits, and otherwise has their dtype.

    Examples:
        >>> logits, labels = jnp.array([[-2.0, 0.5, 3.0], [1.0, 1.0, 1.0]]), jnp.array([1, -100])
        >>> jaxacts.softmax_cross_entropy_with_integer_labels(logits, labels, ignore_index=-100)
        Array([2.5851, 0.    ], dtype=float32)
    """
    return apply(loss_call(logits, labels, axis, where, ignore_index), save, implementation)
