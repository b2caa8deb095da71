"""leaky_relu with a learned slope."""

from jax import Array
from jax.typing import ArrayLike

from jaxacts._src.core.settings import Implementation, Save
from jaxacts._src.prelu.operation import apply


def prelu(
    x: ArrayLike,
    slope: ArrayLike,
    *,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """x where x ≥ 0, else slope · x.

    Args:
        x: The input array.
        slope: The learned slope: a scalar, or one for each position along x's last axis. Its
            gradient has its dtype.
        save: "input" or None. The backward pass of this function cannot work from its output.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        An array with x's shape, and with its dtype if that is floating-point.

    Examples:
        >>> jaxacts.prelu(jnp.array([-2.0, -2.0, 3.0]), jnp.array([0.1, 0.25, 0.5]))
        Array([-0.2, -0.5,  3. ], dtype=float32)
    """
    return apply(x, slope, save, implementation)
