"""softmax and log_softmax."""

from jax import Array
from jax.typing import ArrayLike

from jaxacts._arguments import Axis
from jaxacts._exports import publish
from jaxacts._settings import Implementation, Save
from jaxacts._wiring.softmax import apply
from jaxacts.reference._softmax import softmax_call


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
    return apply(softmax_call(x, axis, where), save, implementation, is_log=False)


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
    return apply(softmax_call(x, axis, where), save, implementation, is_log=True)
