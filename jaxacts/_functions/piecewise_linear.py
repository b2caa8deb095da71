"""Functions whose slope takes a few constant values."""

from jax import Array
from jax.typing import ArrayLike

from jaxacts._exports import publish
from jaxacts._settings import Implementation, Save
from jaxacts._wiring.elementwise import apply
from jaxacts.reference._piecewise_linear import (
    Abs,
    Brelu,
    Ceil,
    Floor,
    HardShrink,
    HardSigmoid,
    HardTanh,
    Identity,
    LeakyRelu,
    Relu,
    Relu6,
    Round,
    Softshrink,
    SparseSigmoid,
    ThresholdedRelu,
)


@publish
def identity(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """x.

    This is a kernel like any other, and so a copy. To do nothing, call nothing.

    >>> jaxacts.identity(jnp.array([-2.0, 0.5, 3.0]))
    Array([-2. ,  0.5,  3. ], dtype=float32)
    """
    return apply(Identity(), x, save, implementation)


@publish
def relu(
    x: ArrayLike,
    *,
    bias: ArrayLike | None = None,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """max(x, 0).

    The gradient at 0 is 0. A 1-D `bias` is first added along the last axis.

    >>> jaxacts.relu(jnp.array([-2.0, 0.5, 3.0]))
    Array([0. , 0.5, 3. ], dtype=float32)
    """
    return apply(Relu(), x, save, implementation, bias)


@publish
def relu6(
    x: ArrayLike,
    threshold: ArrayLike = 6.0,
    *,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """clip(x, 0, threshold).

    The gradient at both kinks is 0. `threshold` must not be negative.

    >>> jaxacts.relu6(jnp.array([-2.0, 0.5, 7.0]))
    Array([0. , 0.5, 6. ], dtype=float32)
    """
    return apply(Relu6(threshold), x, save, implementation)


@publish
def leaky_relu(
    x: ArrayLike,
    negative_slope: ArrayLike = 0.01,
    *,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """x where x ≥ 0, else negative_slope · x.

    The gradient at 0 is 1. To learn the slope, see `prelu`.

    >>> jaxacts.leaky_relu(jnp.array([-2.0, 0.5, 3.0]))
    Array([-0.02,  0.5 ,  3.  ], dtype=float32)
    """
    return apply(LeakyRelu(negative_slope), x, save, implementation)


@publish
def brelu(
    x: ArrayLike,
    t_min: ArrayLike = 0.0,
    t_max: ArrayLike = 24.0,
    *,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """clip(x, t_min, t_max).

    The gradient at both kinks is 0. `t_min` must not exceed `t_max`.

    >>> jaxacts.brelu(jnp.array([-2.0, 0.5, 30.0]))
    Array([ 0. ,  0.5, 24. ], dtype=float32)
    """
    return apply(Brelu(t_min, t_max), x, save, implementation)


@publish
def hard_tanh(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """clip(x, −1, 1).

    The gradient at both kinks is 1.

    >>> jaxacts.hard_tanh(jnp.array([-2.0, 0.5, 3.0]))
    Array([-1. ,  0.5,  1. ], dtype=float32)
    """
    return apply(HardTanh(), x, save, implementation)


@publish
def hard_sigmoid(
    x: ArrayLike,
    slope: ArrayLike = 1 / 6,
    offset: ArrayLike = 0.5,
    *,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """clip(slope · x + offset, 0, 1).

    The gradient at both kinks is 0.

    >>> jaxacts.hard_sigmoid(jnp.array([-2.0, 0.5, 3.0]))
    Array([0.1667, 0.5833, 1.    ], dtype=float32)
    """
    return apply(HardSigmoid(slope, offset), x, save, implementation)


@publish
def sparse_sigmoid(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """clip((x + 1) / 2, 0, 1).

    The gradient at both kinks is 0.

    >>> jaxacts.sparse_sigmoid(jnp.array([-2.0, 0.5, 3.0]))
    Array([0.  , 0.75, 1.  ], dtype=float32)
    """
    return apply(SparseSigmoid(), x, save, implementation)


@publish
def softshrink(
    x: ArrayLike,
    lambda_: ArrayLike = 0.5,
    *,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """x − λ above λ, x + λ below −λ, else 0.

    The gradient at both kinks is 0. `lambda_` must not be negative.

    >>> jaxacts.softshrink(jnp.array([-2.0, 0.5, 3.0]))
    Array([-1.5,  0. ,  2.5], dtype=float32)
    """
    return apply(Softshrink(lambda_), x, save, implementation)


@publish
def hard_shrink(
    x: ArrayLike,
    threshold: ArrayLike = 0.5,
    *,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """x where |x| > threshold, else 0.

    The gradient at both jumps is 0.

    >>> jaxacts.hard_shrink(jnp.array([-2.0, 0.5, 3.0]))
    Array([-2.,  0.,  3.], dtype=float32)
    """
    return apply(HardShrink(threshold), x, save, implementation)


@publish
def thresholded_relu(
    x: ArrayLike,
    threshold: ArrayLike = 1.0,
    *,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """x where x > threshold, else 0.

    The gradient at the jump is 0.

    >>> jaxacts.thresholded_relu(jnp.array([-2.0, 0.5, 3.0]))
    Array([0., 0., 3.], dtype=float32)
    """
    return apply(ThresholdedRelu(threshold), x, save, implementation)


@publish
def abs(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """|x|.

    The gradient at 0 is 0.

    >>> jaxacts.abs(jnp.array([-2.0, 0.5, 3.0]))
    Array([2. , 0.5, 3. ], dtype=float32)
    """
    return apply(Abs(), x, save, implementation)


@publish
def ceil(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """⌈x⌉.

    The gradient is 0, and nothing is saved for it.

    >>> jaxacts.ceil(jnp.array([-1.5, 0.5, 3.0]))
    Array([-1.,  1.,  3.], dtype=float32)
    """
    return apply(Ceil(), x, save, implementation)


@publish
def floor(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """⌊x⌋.

    The gradient is 0, and nothing is saved for it.

    >>> jaxacts.floor(jnp.array([-1.5, 0.5, 3.0]))
    Array([-2.,  0.,  3.], dtype=float32)
    """
    return apply(Floor(), x, save, implementation)


@publish
def round(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """The nearest integer, with ties to even.

    The gradient is 0, and nothing is saved for it.

    >>> jaxacts.round(jnp.array([-1.5, 0.5, 2.6]))
    Array([-2.,  0.,  3.], dtype=float32)
    """
    return apply(Round(), x, save, implementation)
