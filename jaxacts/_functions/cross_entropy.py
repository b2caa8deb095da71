"""The cross-entropy of logits and integer labels."""

from jax import Array
from jax.typing import ArrayLike

from jaxacts._arguments import Axis
from jaxacts._exports import publish
from jaxacts._settings import Implementation, Save
from jaxacts._wiring.cross_entropy import apply
from jaxacts.reference._cross_entropy import loss_call


@publish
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

    As in optax, but the loss of 16-bit logits is float32. `where` has a flag for each class or for
    each row. A row whose label is `ignore_index`, or that `where` excludes entirely, has loss 0 and
    gradient 0. Any other label outside the classes, a negative one included, gives NaN.

    >>> logits, labels = jnp.array([[-2.0, 0.5, 3.0], [1.0, 1.0, 1.0]]), jnp.array([1, -100])
    >>> jaxacts.softmax_cross_entropy_with_integer_labels(logits, labels, ignore_index=-100)
    Array([2.5851, 0.    ], dtype=float32)
    """
    return apply(loss_call(logits, labels, axis, where, ignore_index), save, implementation)
