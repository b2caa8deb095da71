"""x times a gate between 0 and 1."""

from jax import Array
from jax.typing import ArrayLike

from jaxacts._exports import publish
from jaxacts._settings import Implementation, Save
from jaxacts._wiring.elementwise import apply
from jaxacts.reference._self_gated import HardSilu, Mish, Silu, gelu_activation, swish_activation


@publish
def gelu(
    x: ArrayLike,
    approximate: bool = True,
    *,
    bias: ArrayLike | None = None,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """x · (1 + tanh(√(2/π) · (x + 0.044715 x³))) / 2, or x · Φ(x) if not `approximate`.

    `save="output"` keeps y and one bit per element in place of x. A 1-D `bias` is first added along
    the last axis.

    >>> jaxacts.gelu(jnp.array([-2.0, 0.5, 3.0]))
    Array([-0.0454,  0.3457,  2.9964], dtype=float32)
    """
    return apply(gelu_activation(approximate), x, save, implementation, bias)


@publish
def silu(
    x: ArrayLike,
    *,
    bias: ArrayLike | None = None,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """x · σ(x).

    `save="output"` keeps y and one bit per element in place of x. A 1-D `bias` is first added along
    the last axis.

    >>> jaxacts.silu(jnp.array([-2.0, 0.5, 3.0]))
    Array([-0.2384,  0.3112,  2.8577], dtype=float32)
    """
    return apply(Silu(), x, save, implementation, bias)


@publish
def swish(
    x: ArrayLike,
    beta: ArrayLike = 1.0,
    *,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """x · σ(beta · x).

    >>> jaxacts.swish(jnp.array([-2.0, 0.5, 3.0]))
    Array([-0.2384,  0.3112,  2.8577], dtype=float32)
    """
    return apply(swish_activation(beta), x, save, implementation)


@publish
def mish(
    x: ArrayLike,
    *,
    bias: ArrayLike | None = None,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """x · tanh(softplus x).

    `save="output"` keeps y and one bit per element in place of x. A 1-D `bias` is first added along
    the last axis.

    >>> jaxacts.mish(jnp.array([-2.0, 0.5, 3.0]))
    Array([-0.2525,  0.3752,  2.9865], dtype=float32)
    """
    return apply(Mish(), x, save, implementation, bias)


@publish
def hard_silu(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """x · clip(x + 3, 0, 6) / 6.

    The gradient is 0 at −3 and 1 at 3.

    >>> jaxacts.hard_silu(jnp.array([-2.0, 0.5, 3.0]))
    Array([-0.3333,  0.2917,  3.    ], dtype=float32)
    """
    return apply(HardSilu(), x, save, implementation)


@publish
def hard_swish(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """Another name for `hard_silu`.

    >>> jaxacts.hard_swish(jnp.array([-2.0, 0.5, 3.0]))
    Array([-0.3333,  0.2917,  3.    ], dtype=float32)
    """
    return apply(HardSilu(), x, save, implementation)
