"""S-shaped functions, and tanh's complement."""

from jax import Array
from jax.typing import ArrayLike

from jaxacts._exports import publish
from jaxacts._settings import Implementation, Save
from jaxacts._wiring.elementwise import apply
from jaxacts.reference._saturating import Sigmoid, SoftSign, Stanh, Tanh, TanhShrink


@publish
def sigmoid(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """σ(x) = 1 / (1 + exp(−x)).

    By default the gradient comes from y, and is 0 where y has rounded to 1. `save="input"` keeps it
    accurate there.

    >>> jaxacts.sigmoid(jnp.array([-2.0, 0.5, 3.0]))
    Array([0.1192, 0.6225, 0.9526], dtype=float32)
    """
    return apply(Sigmoid(), x, save, implementation)


@publish
def tanh(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """tanh x.

    By default the gradient comes from y, and is 0 where y has rounded to ±1. `save="input"` keeps
    it accurate there.

    >>> jaxacts.tanh(jnp.array([-2.0, 0.5, 3.0]))
    Array([-0.964 ,  0.4621,  0.9951], dtype=float32)
    """
    return apply(Tanh(), x, save, implementation)


@publish
def stanh(
    x: ArrayLike,
    scale_a: ArrayLike = 2 / 3,
    scale_b: ArrayLike = 1.7159,
    *,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """scale_b · tanh(scale_a · x).

    >>> jaxacts.stanh(jnp.array([-2.0, 0.5, 3.0]))
    Array([-1.4929,  0.5517,  1.6542], dtype=float32)
    """
    return apply(Stanh(scale_a, scale_b), x, save, implementation)


@publish
def tanh_shrink(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """x − tanh x.

    >>> jaxacts.tanh_shrink(jnp.array([-2.0, 0.5, 3.0]))
    Array([-1.036 ,  0.0379,  2.0049], dtype=float32)
    """
    return apply(TanhShrink(), x, save, implementation)


@publish
def soft_sign(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """x / (1 + |x|).

    >>> jaxacts.soft_sign(jnp.array([-2.0, 0.5, 3.0]))
    Array([-0.6667,  0.3333,  0.75  ], dtype=float32)
    """
    return apply(SoftSign(), x, save, implementation)
