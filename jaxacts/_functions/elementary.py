"""Powers, exponentials, logarithms and waves."""

from jax import Array
from jax.typing import ArrayLike

from jaxacts._exports import publish
from jaxacts._settings import Implementation, Save
from jaxacts._wiring.elementwise import apply
from jaxacts.reference._elementary import (
    Cos,
    Exp,
    Log,
    Log1mexp,
    Pow,
    Reciprocal,
    Sin,
    Sqrt,
    Square,
)


@publish
def exp(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """exp x.

    >>> jaxacts.exp(jnp.array([-2.0, 0.5, 3.0]))
    Array([ 0.1353,  1.6487, 20.0855], dtype=float32)
    """
    return apply(Exp(), x, save, implementation)


@publish
def log(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """The natural logarithm.

    >>> jaxacts.log(jnp.array([0.25, 1.0, 4.0]))
    Array([-1.3863,  0.    ,  1.3863], dtype=float32)
    """
    return apply(Log(), x, save, implementation)


@publish
def log1mexp(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """log(1 − exp(−x)), for x ≥ 0.

    >>> jaxacts.log1mexp(jnp.array([0.25, 1.0, 4.0]))
    Array([-1.5087, -0.4587, -0.0185], dtype=float32)
    """
    return apply(Log1mexp(), x, save, implementation)


@publish
def sqrt(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """√x.

    >>> jaxacts.sqrt(jnp.array([0.25, 1.0, 4.0]))
    Array([0.5, 1. , 2. ], dtype=float32)
    """
    return apply(Sqrt(), x, save, implementation)


@publish
def square(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """x².

    >>> jaxacts.square(jnp.array([-2.0, 0.5, 3.0]))
    Array([4.  , 0.25, 9.  ], dtype=float32)
    """
    return apply(Square(), x, save, implementation)


@publish
def reciprocal(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """1 / x.

    >>> jaxacts.reciprocal(jnp.array([0.25, 1.0, 4.0]))
    Array([4.  , 1.  , 0.25], dtype=float32)
    """
    return apply(Reciprocal(), x, save, implementation)


@publish
def pow(
    x: ArrayLike,
    factor: ArrayLike = 1,
    *,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """x to the power `factor`.

    >>> jaxacts.pow(jnp.array([0.25, 1.0, 4.0]), 1.5)
    Array([0.125, 1.   , 8.   ], dtype=float32)
    """
    return apply(Pow(factor), x, save, implementation)


@publish
def sin(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """sin x.

    >>> jaxacts.sin(jnp.array([-2.0, 0.5, 3.0]))
    Array([-0.9093,  0.4794,  0.1411], dtype=float32)
    """
    return apply(Sin(), x, save, implementation)


@publish
def cos(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """cos x.

    >>> jaxacts.cos(jnp.array([-2.0, 0.5, 3.0]))
    Array([-0.4161,  0.8776, -0.99  ], dtype=float32)
    """
    return apply(Cos(), x, save, implementation)
