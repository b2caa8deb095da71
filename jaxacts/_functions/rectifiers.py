"""Curved, monotonic relatives of relu."""

from jax import Array
from jax.typing import ArrayLike

from jaxacts._exports import publish
from jaxacts._settings import Implementation, Save
from jaxacts._wiring.elementwise import apply
from jaxacts.reference._rectifiers import (
    Celu,
    Elu,
    LogSigmoid,
    Selu,
    Softplus,
    SoftRelu,
    SparsePlus,
    SquaredRelu,
    Squareplus,
)


@publish
def elu(
    x: ArrayLike,
    alpha: ArrayLike = 1.0,
    *,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """x where x > 0, else alpha · (exp(x) − 1).

    The gradient at 0 is `alpha`. `save="output"` needs an `alpha` that is not negative.

    >>> jaxacts.elu(jnp.array([-2.0, 0.5, 3.0]))
    Array([-0.8647,  0.5   ,  3.    ], dtype=float32)
    """
    return apply(Elu(alpha), x, save, implementation)


@publish
def celu(
    x: ArrayLike,
    alpha: ArrayLike = 1.0,
    *,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """x where x > 0, else alpha · (exp(x / alpha) − 1).

    `alpha` must not be zero, and `save="output"` needs it positive.

    >>> jaxacts.celu(jnp.array([-2.0, 0.5, 3.0]))
    Array([-0.8647,  0.5   ,  3.    ], dtype=float32)
    """
    return apply(Celu(alpha), x, save, implementation)


@publish
def selu(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """1.0507… · elu(x, 1.6732…).

    >>> jaxacts.selu(jnp.array([-2.0, 0.5, 3.0]))
    Array([-1.5202,  0.5254,  3.1521], dtype=float32)
    """
    return apply(Selu(), x, save, implementation)


@publish
def softplus(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """log(1 + exp x).

    >>> jaxacts.softplus(jnp.array([-2.0, 0.5, 3.0]))
    Array([0.1269, 0.9741, 3.0486], dtype=float32)
    """
    return apply(Softplus(), x, save, implementation)


@publish
def log_sigmoid(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """−log(1 + exp(−x)).

    >>> jaxacts.log_sigmoid(jnp.array([-2.0, 0.5, 3.0]))
    Array([-2.1269, -0.4741, -0.0486], dtype=float32)
    """
    return apply(LogSigmoid(), x, save, implementation)


@publish
def soft_relu(
    x: ArrayLike,
    threshold: ArrayLike = 40.0,
    *,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """softplus(clip(x, −threshold, threshold)).

    The gradient is 0 at the kinks and beyond. `threshold` must not be negative.

    >>> jaxacts.soft_relu(jnp.array([-2.0, 0.5, 3.0]))
    Array([0.1269, 0.9741, 3.0486], dtype=float32)
    """
    return apply(SoftRelu(threshold), x, save, implementation)


@publish
def squareplus(
    x: ArrayLike,
    b: ArrayLike = 4.0,
    *,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """(x + √(x² + b)) / 2.

    `b` must not be negative.

    >>> jaxacts.squareplus(jnp.array([-2.0, 0.5, 3.0]))
    Array([0.4142, 1.2808, 3.3028], dtype=float32)
    """
    return apply(Squareplus(b), x, save, implementation)


@publish
def sparse_plus(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """0 below −1, x above 1, else (x + 1)² / 4.

    >>> jaxacts.sparse_plus(jnp.array([-2.0, 0.5, 3.0]))
    Array([0.    , 0.5625, 3.    ], dtype=float32)
    """
    return apply(SparsePlus(), x, save, implementation)


@publish
def squared_relu(
    x: ArrayLike,
    *,
    bias: ArrayLike | None = None,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """max(x, 0)².

    A 1-D `bias` is first added along the last axis.

    >>> jaxacts.squared_relu(jnp.array([-2.0, 0.5, 3.0]))
    Array([0.  , 0.25, 9.  ], dtype=float32)
    """
    return apply(SquaredRelu(), x, save, implementation, bias)
