"""Curved, monotonic relatives of relu."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxacts._src.activations.definition import Activation, Output, require
from jaxacts._src.activations.derivatives import clip, expm1
from jaxacts._src.activations.lookup import defined_by
from jaxacts._src.activations.operation import apply
from jaxacts._src.activations.rounding import is_well_scaled
from jaxacts._src.activations.saturating import Sigmoid
from jaxacts._src.core.settings import Implementation, Save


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


@defined_by(Elu)
def elu(
    x: ArrayLike,
    alpha: ArrayLike = 1.0,
    *,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """x where x > 0, else alpha · (exp(x) − 1).

    The gradient at 0 is `alpha`.

    Args:
        x: The input array.
        alpha: The scale of the negative part. With `save="output"` it must not be negative.
        save: What the backward pass keeps: "input", "output" or None for the default.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        An array with x's shape, and with its dtype if that is floating-point.

    Examples:
        >>> jaxacts.elu(jnp.array([-2.0, 0.5, 3.0]))
        Array([-0.8647,  0.5   ,  3.    ], dtype=float32)
    """
    return apply(Elu(alpha), x, save, implementation)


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


@defined_by(Selu)
def selu(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """1.0507… · elu(x, 1.6732…).

    Args:
        x: The input array.
        save: What the backward pass keeps: "input", "output" or None for the default.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        An array with x's shape, and with its dtype if that is floating-point.

    Examples:
        >>> jaxacts.selu(jnp.array([-2.0, 0.5, 3.0]))
        Array([-1.5202,  0.5254,  3.1521], dtype=float32)
    """
    return apply(Selu(), x, save, implementation)


class Celu(Activation):
    name = "celu"
    alpha: Any

    def value(self, x: Array) -> Array:
        return jnp.where(x > 0, x, self.alpha * jnp.expm1(x / self.alpha))

    def slope(self, x: Array) -> Array:
        return jnp.where(x > 0, 1, jnp.exp(x / self.alpha))

    def curvature(self, x: Array) -> Array:
        # With a negative alpha, the slope can overflow where the curvature does not.
        return jnp.where(
            x > 0, 0, jnp.sign(self.alpha) * jnp.exp(x / self.alpha - jnp.log(jnp.abs(self.alpha)))
        )

    def slope_from_output(self, saved: Output) -> Array:
        return jnp.where(saved.y > 0, 1, jnp.maximum(saved.y / self.alpha + 1, 0))

    def is_invertible(self, dtype: np.dtype) -> bool:
        return self.alpha > 0 and is_well_scaled(self.alpha, dtype)

    def check(self) -> None:
        require(self.alpha != 0, "alpha must not be zero")

    def plain(self, x: Array) -> Array:
        return jax.nn.celu(x, self.alpha)


@defined_by(Celu)
def celu(
    x: ArrayLike,
    alpha: ArrayLike = 1.0,
    *,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """x where x > 0, else alpha · (exp(x / alpha) − 1).

    Args:
        x: The input array.
        alpha: The scale of the negative part. It must not be zero, and with `save="output"` it must
            be positive.
        save: What the backward pass keeps: "input", "output" or None for the default.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        An array with x's shape, and with its dtype if that is floating-point.

    Examples:
        >>> jaxacts.celu(jnp.array([-2.0, 0.5, 3.0]))
        Array([-0.8647,  0.5   ,  3.    ], dtype=float32)
    """
    return apply(Celu(alpha), x, save, implementation)


class Softplus(Activation):
    name = "softplus"
    prefers_output = True

    def value(self, x: Array) -> Array:
        return jnp.where(x >= 0, x, 0) + jnp.log1p(jnp.exp(-jnp.abs(x)))

    def slope(self, x: Array) -> Array:
        return jax.lax.logistic(x)

    def curvature(self, x: Array) -> Array:
        return Sigmoid().slope(x)

    def slope_from_output(self, saved: Output) -> Array:
        return -expm1(-saved.y)

    def plain(self, x: Array) -> Array:
        return jax.nn.softplus(x)


@defined_by(Softplus)
def softplus(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """log(1 + exp x).

    Args:
        x: The input array.
        save: What the backward pass keeps: "input", "output" or None for the default.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        An array with x's shape, and with its dtype if that is floating-point.

    Examples:
        >>> jaxacts.softplus(jnp.array([-2.0, 0.5, 3.0]))
        Array([0.1269, 0.9741, 3.0486], dtype=float32)
    """
    return apply(Softplus(), x, save, implementation)


class LogSigmoid(Activation):
    name = "log_sigmoid"
    prefers_output = True

    def value(self, x: Array) -> Array:
        return -Softplus().value(-x)

    def slope(self, x: Array) -> Array:
        return Softplus().slope(-x)

    def curvature(self, x: Array) -> Array:
        return -Softplus().curvature(x)

    def slope_from_output(self, saved: Output) -> Array:
        return -expm1(saved.y)

    def plain(self, x: Array) -> Array:
        return jax.nn.log_sigmoid(x)


@defined_by(LogSigmoid)
def log_sigmoid(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """−log(1 + exp(−x)).

    Args:
        x: The input array.
        save: What the backward pass keeps: "input", "output" or None for the default.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        An array with x's shape, and with its dtype if that is floating-point.

    Examples:
        >>> jaxacts.log_sigmoid(jnp.array([-2.0, 0.5, 3.0]))
        Array([-2.1269, -0.4741, -0.0486], dtype=float32)
    """
    return apply(LogSigmoid(), x, save, implementation)


class SoftRelu(Activation):
    name = "soft_relu"
    has_flat_pieces = True
    threshold: Any

    def value(self, x: Array) -> Array:
        return Softplus().value(clip(x, -self.threshold, self.threshold))

    def slope(self, x: Array) -> Array:
        return jnp.where(self.side(x), Softplus().slope(x), 0)

    def curvature(self, x: Array) -> Array:
        return jnp.where(self.side(x), Softplus().curvature(x), 0)

    def side(self, x: Array) -> Array:
        return ~(jnp.abs(x) >= self.threshold)  # Or NaN.

    def slope_from_output(self, saved: Output) -> Array:
        return jnp.where(saved.side, Softplus().slope_from_output(saved), 0)

    def check(self) -> None:
        require(self.threshold >= 0, f"threshold must not be negative, but is {self.threshold}")


@defined_by(SoftRelu)
def soft_relu(
    x: ArrayLike,
    threshold: ArrayLike = 40.0,
    *,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """softplus(clip(x, −threshold, threshold)).

    The gradient is 0 at the kinks and beyond.

    Args:
        x: The input array.
        threshold: The magnitude at which x is clipped. It must not be negative.
        save: What the backward pass keeps: "input", "output" or None for the default.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        An array with x's shape, and with its dtype if that is floating-point.

    Examples:
        >>> jaxacts.soft_relu(jnp.array([-2.0, 0.5, 3.0]))
        Array([0.1269, 0.9741, 3.0486], dtype=float32)
    """
    return apply(SoftRelu(threshold), x, save, implementation)


class Squareplus(Activation):
    name = "squareplus"
    b: Any

    def hypotenuse(self, x: Array) -> Array:
        """sqrt(x² + b), kept above zero for b = 0."""
        limits = jnp.finfo(x.dtype)
        square = x * x + self.b
        return jnp.where(
            square < limits.max, jnp.sqrt(jnp.maximum(square, float(limits.tiny))), jnp.abs(x)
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
        return jnp.where(square >= jnp.finfo(square.dtype).max, 1, inside)

    def is_invertible(self, dtype: np.dtype) -> bool:
        return self.b == 0 or is_well_scaled(math.sqrt(self.b), dtype)

    def check(self) -> None:
        require(self.b >= 0, f"b must not be negative, but is {self.b}")

    def plain(self, x: Array) -> Array:
        return (x + jnp.sqrt(x * x + self.b)) / 2


@defined_by(Squareplus)
def squareplus(
    x: ArrayLike,
    b: ArrayLike = 4.0,
    *,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """(x + √(x² + b)) / 2.

    Args:
        x: The input array.
        b: How widely the corner at 0 is rounded. It must not be negative.
        save: What the backward pass keeps: "input", "output" or None for the default.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        An array with x's shape, and with its dtype if that is floating-point.

    Examples:
        >>> jaxacts.squareplus(jnp.array([-2.0, 0.5, 3.0]))
        Array([0.4142, 1.2808, 3.3028], dtype=float32)
    """
    return apply(Squareplus(b), x, save, implementation)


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


@defined_by(SparsePlus)
def sparse_plus(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """0 below −1, x above 1, else (x + 1)² / 4.

    Args:
        x: The input array.
        save: What the backward pass keeps: "input", "output" or None for the default.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        An array with x's shape, and with its dtype if that is floating-point.

    Examples:
        >>> jaxacts.sparse_plus(jnp.array([-2.0, 0.5, 3.0]))
        Array([0.    , 0.5625, 3.    ], dtype=float32)
    """
    return apply(SparsePlus(), x, save, implementation)


class SquaredRelu(Activation):
    name = "squared_relu"
    is_cheap = True
    has_flat_pieces = True
    keeps_integers = True

    def value(self, x: Array) -> Array:
        return jnp.maximum(x, 0) ** 2

    def slope(self, x: Array) -> Array:
        return jnp.where(x <= 0, 0, 2 * x)

    def slope_from_output(self, saved: Output) -> Array:
        return jnp.where(saved.y <= 0, 0, 2 * jnp.sqrt(saved.y))

    plain = value


@defined_by(SquaredRelu)
def squared_relu(
    x: ArrayLike,
    *,
    bias: ArrayLike | None = None,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """max(x, 0)².

    Args:
        x: The input array.
        bias: A 1-D array that is first added to x along the last axis.
        save: What the backward pass keeps: "input", "output" or None for the default.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        An array with x's shape, and with its dtype if that is floating-point.

    Examples:
        >>> jaxacts.squared_relu(jnp.array([-2.0, 0.5, 3.0]))
        Array([0.  , 0.25, 9.  ], dtype=float32)
    """
    return apply(SquaredRelu(), x, save, implementation, bias)
