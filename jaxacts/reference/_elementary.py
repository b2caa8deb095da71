"""Powers, exponentials, logarithms and waves."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.typing import ArrayLike

from jaxacts._exports import publish
from jaxacts.reference._activation import Activation, Output
from jaxacts.reference._evaluation import evaluate
from jaxacts.reference._inversion import root_above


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


@publish
def exp(x: ArrayLike) -> Array:
    """`jaxacts.exp` in jax.numpy."""
    return evaluate(Exp(), x)


class Log(Elementary):
    name = "log"

    def value(self, x: Array) -> Array:
        return jnp.log(x)

    def slope(self, x: Array) -> Array:
        return 1 / x


@publish
def log(x: ArrayLike) -> Array:
    """`jaxacts.log` in jax.numpy."""
    return evaluate(Log(), x)


class Log1mexp(Activation):
    name = "log1mexp"

    def value(self, x: Array) -> Array:
        # XLA's float64 log1p can lose seven bits for a negative argument, so this one is positive.
        return jnp.where(x > math.log(2), -jnp.log1p(self.slope(x)), jnp.log(-jnp.expm1(-x)))

    def slope(self, x: Array) -> Array:
        return jnp.where(x == 0, jnp.inf, -jnp.exp(-x) / jnp.expm1(-x))

    def plain(self, x: Array) -> Array:
        return jax.nn.log1mexp(x)


@publish
def log1mexp(x: ArrayLike) -> Array:
    """`jaxacts.log1mexp` in jax.numpy."""
    return evaluate(Log1mexp(), x)


class Sqrt(Elementary):
    name = "sqrt"
    prefers_output = True

    def value(self, x: Array) -> Array:
        return jnp.sqrt(x)

    def slope(self, x: Array) -> Array:
        return 0.5 / jnp.sqrt(x)

    def slope_from_output(self, saved: Output) -> Array:
        return 0.5 / saved.y


@publish
def sqrt(x: ArrayLike) -> Array:
    """`jaxacts.sqrt` in jax.numpy."""
    return evaluate(Sqrt(), x)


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


@publish
def square(x: ArrayLike) -> Array:
    """`jaxacts.square` in jax.numpy."""
    return evaluate(Square(), x)


class Reciprocal(Elementary):
    name = "reciprocal"
    prefers_output = True

    def value(self, x: Array) -> Array:
        return 1 / x

    def slope(self, x: Array) -> Array:
        return -jnp.square(1 / x)

    def slope_from_output(self, saved: Output) -> Array:
        return -jnp.square(saved.y)


@publish
def reciprocal(x: ArrayLike) -> Array:
    """`jaxacts.reciprocal` in jax.numpy."""
    return evaluate(Reciprocal(), x)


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


@publish
def pow(x: ArrayLike, factor: ArrayLike = 1) -> Array:
    """`jaxacts.pow` in jax.numpy."""
    return evaluate(Pow(factor), x)


class Sin(Elementary):
    name = "sin"

    def value(self, x: Array) -> Array:
        return jnp.sin(x)

    def slope(self, x: Array) -> Array:
        return jnp.cos(x)


@publish
def sin(x: ArrayLike) -> Array:
    """`jaxacts.sin` in jax.numpy."""
    return evaluate(Sin(), x)


class Cos(Elementary):
    name = "cos"

    def value(self, x: Array) -> Array:
        return jnp.cos(x)

    def slope(self, x: Array) -> Array:
        return -jnp.sin(x)


@publish
def cos(x: ArrayLike) -> Array:
    """`jaxacts.cos` in jax.numpy."""
    return evaluate(Cos(), x)
