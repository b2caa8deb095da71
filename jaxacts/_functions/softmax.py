"""The softmax family."""

from jax import Array
from jax.typing import ArrayLike

from jaxacts._arguments import Axis
from jaxacts._exports import publish
from jaxacts._settings import Implementation, Save
from jaxacts._wiring import cross_entropy as loss_wiring
from jaxacts._wiring import softmax as softmax_wiring
from jaxacts.reference._softmax import loss_call, softmax_call


@publish
def softmax(
    x: ArrayLike,
    axis: Axis = -1,
    where: ArrayLike | None = None,
    *,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """exp(x) / Σ exp(x), summed over one or several axes.

    Elements that the boolean `where` excludes give 0, and so does a row that it excludes entirely.
    `where` may have any shape that broadcasts to x's.

    >>> jaxacts.softmax(jnp.array([-2.0, 0.5, 3.0]), where=jnp.array([True, True, False]))
    Array([0.0759, 0.9241, 0.    ], dtype=float32)
    """
    return softmax_wiring.apply(softmax_call(x, axis, where), save, implementation, is_log=False)


@publish
def log_softmax(
    x: ArrayLike,
    axis: Axis = -1,
    where: ArrayLike | None = None,
    *,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """x − log Σ exp(x), summed over one or several axes.

    Elements that the boolean `where` excludes give −inf. With `save="output"` the probabilities in
    the gradient come from the rounded y: in bfloat16 at 50,257 classes, up to 6% off.

    >>> jaxacts.log_softmax(jnp.array([-2.0, 0.5, 3.0]))
    Array([-5.0851, -2.5851, -0.0851], dtype=float32)
    """
    return softmax_wiring.apply(softmax_call(x, axis, where), save, implementation, is_log=True)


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
    return loss_wiring.apply(
        loss_call(logits, labels, axis, where, ignore_index), save, implementation
    )
