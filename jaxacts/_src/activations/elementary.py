"""Powers, exponentials, logarithms and waves."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.typing import ArrayLike

from jaxacts._src.activations.definition import Activation, Output
from jaxacts._src.activations.inversion import root_above
from jaxacts._src.activations.lookup import defined_by
from jaxacts._src.activations.operation import apply
from jaxacts._src.core.settings import Implementation, Save


class Elementary(Activation):
    """Has one formula for every kind of number."""

    def plain(self, x: Array) -> Array:
        return self.value(x)


class Exp(Elementary):
    name = "exp"
    prefers_output = True

    def value(self, x: Array) -> Array:
        return jnp.exp(x)

    slope = value

    def slope_from_output(self, saved: Output) -> Array:
        return saved.y


@defined_by(Exp)
def exp(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """exp x.

    Args:
        x: The input array.
        save: What the backward pass keeps: "input", "output" or None for the default.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        An array with x's shape, and with its dtype if that is floating-point.

    Examples:
        >>> jaxacts.exp(jnp.array([-2.0, 0.5, 3.0]))
        Array([ 0.1353,  1.6487, 20.0855], dtype=float32)
    """
    return apply(Exp(), x, save, implementation)


class Log(Elementary):
    name = "log"

    def value(self, x: Array) -> Array:
        return jnp.log(x)

    def slope(self, x: Array) -> Array:
        return 1 / x

    def curvature(self, x: Array) -> Array:
        return Reciprocal().slope(x)


@defined_by(Log)
def log(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """The natural logarithm.

    Args:
        x: The input array.
        save: "input" or None. The backward pass of this function cannot work from its output.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        An array with x's shape, and with its dtype if that is floating-point.

    Examples:
        >>> jaxacts.log(jnp.array([0.25, 1.0, 4.0]))
        Array([-1.3863,  0.    ,  1.3863], dtype=float32)
    """
    return apply(Log(), x, save, implementation)


class Log1mexp(Activation):
    name = "log1mexp"

    def value(self, x: Array) -> Array:
        # XLA's float64 log1p can lose seven bits for a negative argument, so this one is positive.
        return jnp.where(x > math.log(2), -jnp.log1p(self.slope(x)), jnp.log(-jnp.expm1(-x)))

    def slope(self, x: Array) -> Array:
        return jnp.where(x == 0, jnp.inf, -jnp.exp(-x) / jnp.expm1(-x))

    def curvature(self, x: Array) -> Array:
        return -self.slope(x) * (1 + self.slope(x))

    def plain(self, x: Array) -> Array:
        return jax.nn.log1mexp(x)


@defined_by(Log1mexp)
def log1mexp(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """log(1 − exp(−x)), for x ≥ 0.

    Args:
        x: The input array.
        save: "input" or None. The backward pass of this function cannot work from its output.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        An array with x's shape, and with its dtype if that is floating-point.

    Examples:
        >>> jaxacts.log1mexp(jnp.array([0.25, 1.0, 4.0]))
        Array([-1.5087, -0.4587, -0.0185], dtype=float32)
    """
    return apply(Log1mexp(), x, save, implementation)


class Sqrt(Elementary):
    name = "sqrt"
    prefers_output = True

    def value(self, x: Array) -> Array:
        return jnp.sqrt(x)

    def slope(self, x: Array) -> Array:
        return 0.5 / jnp.sqrt(x)

    def slope_from_output(self, saved: Output) -> Array:
        return 0.5 / saved.y


@defined_by(Sqrt)
def sqrt(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """√x.

    Args:
        x: The input array.
        save: What the backward pass keeps: "input", "output" or None for the default.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        An array with x's shape, and with its dtype if that is floating-point.

    Examples:
        >>> jaxacts.sqrt(jnp.array([0.25, 1.0, 4.0]))
        Array([0.5, 1. , 2. ], dtype=float32)
    """
    return apply(Sqrt(), x, save, implementation)


class Square(Elementary):
    name = "square"
    keeps_integers = True

    def value(self, x: Array) -> Array:
        return jnp.square(x)

    def slope(self, x: Array) -> Array:
        return 2 * x

    def side(self, x: Array) -> Array:
        return x >= 0

    def slope_from_output(self, saved: Output) -> Array:
        root = root_above(saved.y, 64 * saved.floor**2)
        return 2 * jnp.where(saved.side, root, -root)


@defined_by(Square)
def square(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """x².

    Args:
        x: The input array.
        save: What the backward pass keeps: "input", "output" or None for the default.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        An array with x's shape, and with its dtype if that is floating-point.

    Examples:
        >>> jaxacts.square(jnp.array([-2.0, 0.5, 3.0]))
        Array([4.  , 0.25, 9.  ], dtype=float32)
    """
    return apply(Square(), x, save, implementation)


class Reciprocal(Elementary):
    name = "reciprocal"
    prefers_output = True

    def value(self, x: Array) -> Array:
        return 1 / x

    def slope(self, x: Array) -> Array:
        return -jnp.square(1 / x)

    def slope_from_output(self, saved: Output) -> Array:
        return -jnp.square(saved.y)


@defined_by(Reciprocal)
def reciprocal(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """1 / x.

    Args:
        x: The input array.
        save: What the backward pass keeps: "input", "output" or None for the default.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        An array with x's shape, and with its dtype if that is floating-point.

    Examples:
        >>> jaxacts.reciprocal(jnp.array([0.25, 1.0, 4.0]))
        Array([4.  , 1.  , 0.25], dtype=float32)
    """
    return apply(Reciprocal(), x, save, implementation)


class Pow(Activation):
    name = "pow"
    has_flat_pieces = True
    keeps_integers = True
    factor: Any

    def value(self, x: Array) -> Array:
        return jnp.where(jnp.isnan(x), x, _power(x, self.factor))

    def slope(self, x: Array) -> Array:
        # Below 1/2, factor - 1 is rounded, and the power would magnify that error by log x.
        divide = (self.factor < 0.5) & (jnp.abs(x) >= jnp.finfo(x.dtype).tiny) & jnp.isfinite(x)
        power = _power(x, jnp.where(divide, self.factor, self.factor - 1))
        return jnp.where(self.factor == 0, 0, self.factor * power / jnp.where(divide, x, 1))

    def curvature(self, x: Array) -> Array:
        # Below 1, factor - 2 is rounded.
        divide = (self.factor < 1) & (jnp.abs(x) >= jnp.finfo(x.dtype).tiny) & jnp.isfinite(x)
        power = _power(x, jnp.where(divide, self.factor, self.factor - 2))
        scale, inverse = self.factor * (self.factor - 1), 1 / jnp.where(divide, x, 1)
        return jnp.where(scale == 0, 0, scale * power * inverse * inverse)

    def is_flat(self, x: Array) -> Array:
        return self.factor == 0

    def plain(self, x: Array) -> Array:
        return jnp.power(x, self.factor)


@jax.custom_jvp
def _power(x: Array, exponent: Array) -> Array:
    # The C library misreads a subnormal number on a thread that flushes them, as XLA's do.
    return jnp.power(jnp.where(jnp.abs(x) < jnp.finfo(x.dtype).tiny, x * 0, x), exponent)


@partial(_power.defjvp, symbolic_zeros=True)
def _power_jvp(primals: tuple[Array, Array], tangents: tuple[Any, Any]) -> tuple[Array, Array]:
    # JAX's own rule gives 0 · inf at x = 0 once the exponent has come down to 0.
    (x, exponent), (dx, dexponent) = primals, tangents
    y = _power(x, exponent)
    dy = jnp.zeros_like(y)
    if not isinstance(dx, SymbolicZero):
        dy += dx * exponent * _power(x, jnp.where(exponent == 0, 0, exponent - 1))
    if not isinstance(dexponent, SymbolicZero):
        dy += dexponent * y * jnp.log(jnp.where(x == 0, 1, x))
    return y, dy


@defined_by(Pow)
def pow(
    x: ArrayLike,
    factor: ArrayLike = 1,
    *,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """x to the power `factor`.

    Args:
        x: The input array.
        factor: The exponent.
        save: "input" or None. The backward pass of this function cannot work from its output.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        An array with x's shape, and with its dtype if that is floating-point.

    Examples:
        >>> jaxacts.pow(jnp.array([0.25, 1.0, 4.0]), 1.5)
        Array([0.125, 1.   , 8.   ], dtype=float32)
    """
    return apply(Pow(factor), x, save, implementation)


class Sin(Elementary):
    name = "sin"

    def value(self, x: Array) -> Array:
        return jnp.sin(x)

    def slope(self, x: Array) -> Array:
        return jnp.cos(x)


@defined_by(Sin)
def sin(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """sin x.

    Args:
        x: The input array.
        save: "input" or None. The backward pass of this function cannot work from its output.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        An array with x's shape, and with its dtype if that is floating-point.

    Examples:
        >>> jaxacts.sin(jnp.array([-2.0, 0.5, 3.0]))
        Array([-0.9093,  0.4794,  0.1411], dtype=float32)
    """
    return apply(Sin(), x, save, implementation)


class Cos(Elementary):
    name = "cos"

    def value(self, x: Array) -> Array:
        return jnp.cos(x)

    def slope(self, x: Array) -> Array:
        return -jnp.sin(x)


@defined_by(Cos)
def cos(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """cos x.

    Args:
        x: The input array.
        save: "input" or None. The backward pass of this function cannot work from its output.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        An array with x's shape, and with its dtype if that is floating-point.

    Examples:
        >>> jaxacts.cos(jnp.array([-2.0, 0.5, 3.0]))
        Array([-0.4161,  0.8776, -0.99  ], dtype=float32)
    """
    return apply(Cos(), x, save, implementation)
