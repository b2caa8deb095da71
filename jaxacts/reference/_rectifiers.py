"""Curved, monotonic relatives of relu."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxacts._exports import publish
from jaxacts.reference._activation import Activation, Output, require
from jaxacts.reference._derivatives import clip
from jaxacts.reference._evaluation import evaluate
from jaxacts.reference._rounding import is_well_scaled


class Elu(Activation):
    name = "elu"
    alpha: Any

    def value(self, x: Array) -> Array:
        return jnp.where(x > 0, x, self.alpha * jnp.expm1(x))

    def slope(self, x: Array) -> Array:
        return jnp.where(x > 0, 1, self.alpha * jnp.exp(x))

    def slope_from_output(self, saved: Output) -> Array:
        return jnp.where(saved.y > 0, 1, jnp.maximum(saved.y + self.alpha, 0))

    def is_invertible(self, dtype: np.dtype) -> bool:
        return self.alpha == 0 or (self.alpha > 0 and is_well_scaled(self.alpha, dtype))

    def plain(self, x: Array) -> Array:
        return jax.nn.elu(x, self.alpha)


@publish
def elu(x: ArrayLike, alpha: ArrayLike = 1.0) -> Array:
    """`jaxacts.elu` in jax.numpy."""
    return evaluate(Elu(alpha), x)


_SELU_SCALE = 1.0507009873554805
_SELU_UNSCALED = Elu(1.6732632423543772)


class Selu(Activation):
    name = "selu"

    def value(self, x: Array) -> Array:
        return _SELU_SCALE * _SELU_UNSCALED.value(x)

    def slope(self, x: Array) -> Array:
        return _SELU_SCALE * _SELU_UNSCALED.slope(x)

    def slope_from_output(self, saved: Output) -> Array:
        limit = _SELU_SCALE * _SELU_UNSCALED.alpha
        return jnp.where(saved.y > 0, _SELU_SCALE, jnp.maximum(saved.y + limit, 0))

    def plain(self, x: Array) -> Array:
        return jax.nn.selu(x)


@publish
def selu(x: ArrayLike) -> Array:
    """`jaxacts.selu` in jax.numpy."""
    return evaluate(Selu(), x)


class Celu(Activation):
    name = "celu"
    alpha: Any

    def value(self, x: Array) -> Array:
        return jnp.where(x > 0, x, self.alpha * jnp.expm1(x / self.alpha))

    def slope(self, x: Array) -> Array:
        return jnp.where(x > 0, 1, jnp.exp(x / self.alpha))

    def slope_from_output(self, saved: Output) -> Array:
        return jnp.where(saved.y > 0, 1, jnp.maximum(saved.y / self.alpha + 1, 0))

    def is_invertible(self, dtype: np.dtype) -> bool:
        return self.alpha > 0 and is_well_scaled(self.alpha, dtype)

    def check(self) -> None:
        require(self.alpha != 0, "alpha must not be zero")

    def plain(self, x: Array) -> Array:
        return jax.nn.celu(x, self.alpha)


@publish
def celu(x: ArrayLike, alpha: ArrayLike = 1.0) -> Array:
    """`jaxacts.celu` in jax.numpy."""
    return evaluate(Celu(alpha), x)


class Softplus(Activation):
    name = "softplus"
    prefers_output = True

    def value(self, x: Array) -> Array:
        return jnp.where(x >= 0, x, 0) + jnp.log1p(jnp.exp(-jnp.abs(x)))

    def slope(self, x: Array) -> Array:
        return jax.lax.logistic(x)

    def slope_from_output(self, saved: Output) -> Array:
        return -jnp.expm1(-saved.y)

    def plain(self, x: Array) -> Array:
        return jax.nn.softplus(x)


@publish
def softplus(x: ArrayLike) -> Array:
    """`jaxacts.softplus` in jax.numpy."""
    return evaluate(Softplus(), x)


class LogSigmoid(Activation):
    name = "log_sigmoid"
    prefers_output = True

    def value(self, x: Array) -> Array:
        return -Softplus().value(-x)

    def slope(self, x: Array) -> Array:
        return Softplus().slope(-x)

    def slope_from_output(self, saved: Output) -> Array:
        return -jnp.expm1(saved.y)

    def plain(self, x: Array) -> Array:
        return jax.nn.log_sigmoid(x)


@publish
def log_sigmoid(x: ArrayLike) -> Array:
    """`jaxacts.log_sigmoid` in jax.numpy."""
    return evaluate(LogSigmoid(), x)


class SoftRelu(Activation):
    name = "soft_relu"
    has_flat_pieces = True
    threshold: Any

    def value(self, x: Array) -> Array:
        return Softplus().value(clip(x, -self.threshold, self.threshold))

    def slope(self, x: Array) -> Array:
        return jnp.where(self.side(x), Softplus().slope(x), 0)

    def side(self, x: Array) -> Array:
        return jnp.abs(x) < self.threshold

    def slope_from_output(self, saved: Output) -> Array:
        return jnp.where(saved.side, Softplus().slope_from_output(saved), 0)

    def check(self) -> None:
        require(self.threshold >= 0, f"threshold must not be negative, but is {self.threshold}")


@publish
def soft_relu(x: ArrayLike, threshold: ArrayLike = 40.0) -> Array:
    """`jaxacts.soft_relu` in jax.numpy."""
    return evaluate(SoftRelu(threshold), x)


class Squareplus(Activation):
    name = "squareplus"
    b: Any

    def hypotenuse(self, x: Array) -> Array:
        """sqrt(x² + b), kept above zero for b = 0."""
        limits = jnp.finfo(x.dtype)
        square = x * x + self.b
        return jnp.where(
            square < limits.max, jnp.sqrt(jnp.maximum(square, limits.tiny)), jnp.abs(x)
        )

    def excess(self, x: Array) -> Array:
        """y − relu(x), without the cancellation in x + sqrt(x² + b)."""
        return 0.5 * self.b / (self.hypotenuse(x) + jnp.abs(x))

    def value(self, x: Array) -> Array:
        return jnp.where(x >= 0, x, 0) + self.excess(x)

    def slope(self, x: Array) -> Array:
        tail = self.excess(x) / self.hypotenuse(x)
        return jnp.where((x > 0) | ((x == 0) & (self.b > 0)), 1 - tail, tail)

    def slope_from_output(self, saved: Output) -> Array:
        square = saved.y * saved.y
        inside = jnp.where(self.b > 0, square / (square + 0.25 * self.b), jnp.sign(saved.y))
        return jnp.where(square < jnp.finfo(square.dtype).max, inside, 1)

    def is_invertible(self, dtype: np.dtype) -> bool:
        return self.b == 0 or is_well_scaled(math.sqrt(self.b), dtype)

    def check(self) -> None:
        require(self.b >= 0, f"b must not be negative, but is {self.b}")

    def plain(self, x: Array) -> Array:
        return (x + jnp.sqrt(x * x + self.b)) / 2


@publish
def squareplus(x: ArrayLike, b: ArrayLike = 4.0) -> Array:
    """`jaxacts.squareplus` in jax.numpy."""
    return evaluate(Squareplus(b), x)


class SparsePlus(Activation):
    name = "sparse_plus"
    has_flat_pieces = True

    def value(self, x: Array) -> Array:
        return jnp.where(x >= 1, x, self.slope(x) ** 2)

    def slope(self, x: Array) -> Array:
        return jnp.where(x <= -1, 0, jnp.where(x >= 1, 1, 0.5 * x + 0.5))

    def slope_from_output(self, saved: Output) -> Array:
        return jnp.where(saved.y <= 0, 0, jnp.where(saved.y >= 1, 1, jnp.sqrt(saved.y)))

    def plain(self, x: Array) -> Array:
        return jax.nn.sparse_plus(x)


@publish
def sparse_plus(x: ArrayLike) -> Array:
    """`jaxacts.sparse_plus` in jax.numpy."""
    return evaluate(SparsePlus(), x)


class SquaredRelu(Activation):
    name = "squared_relu"
    has_flat_pieces = True
    keeps_integers = True
    fuses_gate = True

    def value(self, x: Array) -> Array:
        return jnp.maximum(x, 0) ** 2

    def slope(self, x: Array) -> Array:
        return jnp.where(x > 0, 2 * x, 0)

    def slope_from_output(self, saved: Output) -> Array:
        return jnp.where(saved.y > 0, 2 * jnp.sqrt(saved.y), 0)

    plain = value


@publish
def squared_relu(x: ArrayLike, *, bias: ArrayLike | None = None) -> Array:
    """`jaxacts.squared_relu` in jax.numpy."""
    return evaluate(SquaredRelu(), x, bias)
