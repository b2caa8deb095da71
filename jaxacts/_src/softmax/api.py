"""softmax and log_softmax."""

from jax import Array
from jax.typing import ArrayLike

from jaxacts._src.core.arguments import Axis
from jaxacts._src.core.settings import Implementation, Save
from jaxacts._src.softmax.operation import apply
from jaxacts._src.softmax.reference import softmax_call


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

    Args:
        x: The input array.
        axis: The axis or axes to sum over. None means all of them.
        where: A boolean array that says which elements take part. It is broadcast with x.
        save: What the backward pass keeps: "input", "output" or None for the default.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        An array with the broadcast shape, and with x's dtype if that is floating-point.

    Examples:
        >>> jaxacts.softmax(jnp.array([-2.0, 0.5, 3.0]), where=jnp.array([True, True, False]))
        Array([0.0759, 0.9241, 0.    ], dtype=float32)
    """
    return apply(softmax_call(x, axis, where), save, implementation, is_log=False)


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

    Args:
        x: The input array.
        axis: The axis or axes to sum over. None means all of them.
        where: A boolean array that says which elements take part. It is broadcast with x.
        save: What the backward pass keeps: "input", "output" or None for the default.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        An array with the broadcast shape, and with x's dtype if that is floating-point.

    Examples:
        >>> jaxacts.log_softmax(jnp.array([-2.0, 0.5, 3.0]))
        Array([-5.0851, -2.5851, -0.0851], dtype=float32)
    """
    return apply(softmax_call(x, axis, where), save, implementation, is_log=True)
