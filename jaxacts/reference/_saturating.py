"""S-shaped functions, and tanh's complement."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxacts._exports import publish
from jaxacts.reference._activation import Activation, Output
from jaxacts.reference._coefficients import TANH_SHRINK_SLOPE
from jaxacts.reference._derivatives import finite, logistic_pair
from jaxacts.reference._evaluation import evaluate
from jaxacts.reference._inversion import evaluate_fit
from jaxacts.reference._rounding import is_well_scaled


class Sigmoid(Activation):
    name = "sigmoid"
    prefers_output = True
    fuses_gate = True

    def value(self, x: Array) -> Array:
        return jax.lax.logistic(x)

    def slope(self, x: Array) -> Array:
        rising, falling = logistic_pair(x)
        return rising * falling

    def slope_from_output(self, saved: Output) -> Array:
        return saved.y * (1 - saved.y)

    plain = value


@publish
def sigmoid(x: ArrayLike) -> Array:
    """`jaxacts.sigmoid` in jax.numpy."""
    return evaluate(Sigmoid(), x)


class Tanh(Activation):
    name = "tanh"
    prefers_output = True

    def value(self, x: Array) -> Array:
        return jnp.tanh(x)

    def slope(self, x: Array) -> Array:
        return 4 * Sigmoid().slope(2 * x)

    def slope_from_output(self, saved: Output) -> Array:
        return (1 - saved.y) * (1 + saved.y)

    plain = value


@publish
def tanh(x: ArrayLike) -> Array:
    """`jaxacts.tanh` in jax.numpy."""
    return evaluate(Tanh(), x)


class Stanh(Activation):
    name = "stanh"
    scale_a: Any
    scale_b: Any

    def value(self, x: Array) -> Array:
        return self.scale_b * jnp.tanh(self.scale_a * finite(x))

    def slope(self, x: Array) -> Array:
        return self.scale_a * self.scale_b * Tanh().slope(self.scale_a * finite(x))

    def slope_from_output(self, saved: Output) -> Array:
        unit = Tanh().slope_from_output(saved._replace(y=saved.y / self.scale_b))
        return self.scale_a * self.scale_b * jnp.maximum(unit, 0)

    def is_invertible(self, dtype: np.dtype) -> bool:
        return is_well_scaled(self.scale_b, dtype)

    def plain(self, x: Array) -> Array:
        return self.scale_b * jnp.tanh(self.scale_a * x)


@publish
def stanh(x: ArrayLike, scale_a: ArrayLike = 2 / 3, scale_b: ArrayLike = 1.7159) -> Array:
    """`jaxacts.stanh` in jax.numpy."""
    return evaluate(Stanh(scale_a, scale_b), x)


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

    def slope_from_output(self, saved: Output) -> Array:
        c = jnp.cbrt(-jnp.expm1(-2 * jnp.abs(saved.y)))
        return jnp.where(c > 0, c * c * evaluate_fit(TANH_SHRINK_SLOPE, c), 0)

    def plain(self, x: Array) -> Array:
        return x - jnp.tanh(x)


@publish
def tanh_shrink(x: ArrayLike) -> Array:
    """`jaxacts.tanh_shrink` in jax.numpy."""
    return evaluate(TanhShrink(), x)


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


@publish
def soft_sign(x: ArrayLike) -> Array:
    """`jaxacts.soft_sign` in jax.numpy."""
    return evaluate(SoftSign(), x)
