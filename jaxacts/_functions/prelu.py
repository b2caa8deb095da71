"""leaky_relu with a learned slope."""

from jax import Array
from jax.typing import ArrayLike

from jaxacts._exports import publish
from jaxacts._settings import Implementation, Save
from jaxacts._wiring.prelu import apply


@publish
def prelu(
    x: ArrayLike,
    slope: ArrayLike,
    *,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """x where x ≥ 0, else slope · x.

    `slope` is learned: a scalar, or one for each position along the last axis. The result has x's
    dtype, and the slope's gradient has the slope's.

    >>> jaxacts.prelu(jnp.array([-2.0, -2.0, 3.0]), jnp.array([0.1, 0.25, 0.5]))
    Array([-0.2, -0.5,  3. ], dtype=float32)
    """
    return apply(x, slope, save, implementation)
