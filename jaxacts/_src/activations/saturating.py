"""S-shaped functions, and tanh's complement."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxacts._src.activations.coefficients import TANH_SHRINK_SLOPE
from jaxacts._src.activations.definition import Activation, Output
from jaxacts._src.activations.derivatives import finite, logistic_pair, with_derivatives
from jaxacts._src.activations.inversion import evaluate_fit
from jaxacts._src.activations.lookup import defined_by
from jaxacts._src.activations.operation import apply
from jaxacts._src.activations.rounding import is_well_scaled
from jaxacts._src.core.settings import Implementation, Save


class Sigmoid(Activation):
    name = "sigmoid"

    def value(self, x: Array) -> Array:
        return jax.lax.logistic(x)

    def slope(self, x: Array) -> Array:
        rising, falling = logistic_pair(x)
        return rising * falling

    def curvature(self, x: Array) -> Array:
        return -jnp.tanh(x / 2) * self.slope(x)

    def slope_from_output(self, saved: Output) -> Array:
        return saved.y * (1 - saved.y)

    plain = value


@defined_by(Sigmoid)
def sigmoid(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """σ(x) = 1 / (1 + exp(−x)).

    With `save="output"` the gradient comes from y, and is 0 where y has rounded to 1.

    Args:
        x: The input array.
        save: What the backward pass keeps: "input", "output" or None for the default.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        An array with x's shape, and with its dtype if that is floating-point.

    Examples:
        >>> jaxacts.sigmoid(jnp.array([-2.0, 0.5, 3.0]))
        Array([0.1192, 0.6225, 0.9526], dtype=float32)
    """
    return apply(Sigmoid(), x, save, implementation)


class Tanh(Activation):
    name = "tanh"

    def value(self, x: Array) -> Array:
        return jnp.tanh(x)

    def slope(self, x: Array) -> Array:
        return 4 * Sigmoid().slope(2 * x)

    def curvature(self, x: Array) -> Array:
        return -2 * jnp.tanh(x) * self.slope(x)

    def slope_from_output(self, saved: Output) -> Array:
        return with_derivatives(lambda y: (1 - y) * (1 + y), lambda y: -2 * y)(saved.y)

    plain = value


@defined_by(Tanh)
def tanh(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """tanh x.

    With `save="output"` the gradient comes from y, and is 0 where y has rounded to ±1.

    Args:
        x: The input array.
        save: What the backward pass keeps: "input", "output" or None for the default.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        An array with x's shape, and with its dtype if that is floating-point.

    Examples:
        >>> jaxacts.tanh(jnp.array([-2.0, 0.5, 3.0]))
        Array([-0.964 ,  0.4621,  0.9951], dtype=float32)
    """
    return apply(Tanh(), x, save, implementation)


class Stanh(Activation):
    name = "stanh"
    scale_a: Any
    scale_b: Any

    def value(self, x: Array) -> Array:
        return self.scale_b * jnp.tanh(self.scale_a * finite(x))

    def slope(self, x: Array) -> Array:
        return self.scale_a * self.scale_b * Tanh().slope(self.scale_a * finite(x))

    def curvature(self, x: Array) -> Array:
        return self.scale_a**2 * self.scale_b * Tanh().curvature(self.scale_a * finite(x))

    def slope_from_output(self, saved: Output) -> Array:
        unit = Tanh().slope_from_output(saved._replace(y=saved.y / self.scale_b))
        return self.scale_a * self.scale_b * jnp.maximum(unit, 0)

    def is_invertible(self, dtype: np.dtype) -> bool:
        return is_well_scaled(self.scale_b, dtype)

    def plain(self, x: Array) -> Array:
        return self.scale_b * jnp.tanh(self.scale_a * x)


@defined_by(Stanh)
def stanh(
    x: ArrayLike,
    scale_a: ArrayLike = 2 / 3,
    scale_b: ArrayLike = 1.7159,
    *,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """scale_b · tanh(scale_a · x).

    Args:
        x: The input array.
        scale_a: The scale of the input.
        scale_b: The scale of the output.
        save: What the backward pass keeps: "input", "output" or None for the default.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        An array with x's shape, and with its dtype if that is floating-point.

    Examples:
        >>> jaxacts.stanh(jnp.array([-2.0, 0.5, 3.0]))
        Array([-1.4929,  0.5517,  1.6542], dtype=float32)
    """
    return apply(Stanh(scale_a, scale_b), x, save, implementation)


class TanhShrink(Activation):
    name = "tanh_shrink"

    def value(self, x: Array) -> Array:
        # Lambert's continued fraction, tanh x = x / (1 + u), does not cancel near zero.
        u = jnp.zeros_like(x)
        for odd in range(19 if x.dtype == jnp.float64 else 11, 1, -2):
            u = x * x / (odd + u)
        return jnp.where(jnp.abs(x) < 1, x * u / (1 + u), x - jnp.tanh(x))

    def slope(self, x: Array) -> Array:
        return jnp.tanh(x) ** 2

    def curvature(self, x: Array) -> Array:
        return -Tanh().curvature(x)

    def slope_from_output(self, saved: Output) -> Array:
        c = jnp.cbrt(-jnp.expm1(-2 * jnp.abs(saved.y)))
        return jnp.where(c == 0, 0, c * c * evaluate_fit(TANH_SHRINK_SLOPE, c))

    def plain(self, x: Array) -> Array:
        return x - jnp.tanh(x)


@defined_by(TanhShrink)
def tanh_shrink(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """x − tanh x.

    Args:
        x: The input array.
        save: What the backward pass keeps: "input", "output" or None for the default.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        An array with x's shape, and with its dtype if that is floating-point.

    Examples:
        >>> jaxacts.tanh_shrink(jnp.array([-2.0, 0.5, 3.0]))
        Array([-1.036 ,  0.0379,  2.0049], dtype=float32)
    """
    return apply(TanhShrink(), x, save, implementation)


class SoftSign(Activation):
    name = "soft_sign"

    def value(self, x: Array) -> Array:
        return jnp.where(jnp.isinf(x), jnp.sign(x), x / (1 + jnp.abs(x)))

    def slope(self, x: Array) -> Array:
        return (1 / (1 + jnp.abs(x))) ** 2

    def slope_from_output(self, saved: Output) -> Array:
        return (1 - jnp.abs(saved.y)) ** 2

    def plain(self, x: Array) -> Array:
        return jax.nn.soft_sign(x)


@defined_by(SoftSign)
def soft_sign(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """x / (1 + |x|).

    Args:
        x: The input array.
        save: What the backward pass keeps: "input", "output" or None for the default.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        An array with x's shape, and with its dtype if that is floating-point.

    Examples:
        >>> jaxacts.soft_sign(jnp.array([-2.0, 0.5, 3.0]))
        Array([-0.6667,  0.3333,  0.75  ], dtype=float32)
    """
    return apply(SoftSign(), x, save, implementation)
