"""Derivatives of elementwise formulas that stay finite at every order."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

Formula = Callable[..., Array]


def with_derivatives(formula: Formula, *known: Formula, flat: Formula | None = None) -> Formula:
    """Makes JAX differentiate an elementwise formula as a product with its partial derivatives.

    Those are found in forward mode, where `jnp.where` drops an overflow in the branch not taken;
    reverse mode would multiply it by zero and get NaN. `known` replaces the first few derivatives
    by the first argument. Where `flat` is true, the slope is zero whatever it multiplies.
    """
    function = jax.custom_jvp(lambda *args: formula(*args))

    def rule(primals: tuple[Array, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
        value = function(*primals)
        terms = []
        for index, tangent in enumerate(tangents):
            if isinstance(tangent, SymbolicZero) or tangent.dtype == jax.dtypes.float0:
                continue
            derivatives = known if known and index == 0 else [partial(_partial, formula, index)]
            if flat and index == 0:
                tangent = jnp.where(flat(*primals), 0, tangent)
            terms.append(with_derivatives(*derivatives)(*primals) * tangent)
        return value, sum(terms[1:], terms[0]) if terms else jnp.zeros_like(value)

    function.defjvp(rule, symbolic_zeros=True)
    return function


def _partial(formula: Formula, index: int, *args: Array) -> Array:
    def along(moving: Array) -> Array:
        return formula(*args[:index], moving, *args[index + 1 :])

    return jax.jvp(along, (args[index],), (jnp.ones_like(args[index]),))[1]


def expm1(x: Array) -> Array:
    """Unlike jnp.expm1's, its derivative is not y + 1, which cancels for a negative x."""
    return with_derivatives(jnp.expm1, jnp.exp)(x)


def chain(slope: Array, cotangent: Array) -> Array:
    """The product, but zero for a zero slope even if the cotangent is infinite."""
    return slope * jnp.where((slope == 0) & ~jnp.isfinite(cotangent), 0, cotangent)


def clip(x: Array, low: Any, high: Any) -> Array:
    """Unlike jnp.clip, does not halve the derivative at the bounds."""
    return jnp.where(x < low, low, jnp.where(x > high, high, x))


def finite(x: Array) -> Array:
    """Replaces an infinity, so that a parameter of zero can multiply it."""
    largest = float(jnp.finfo(x.dtype).max)
    return clip(x, -largest, largest)


def logistic_pair(x: Array) -> tuple[Array, Array]:
    """sigmoid(x) and sigmoid(-x), each accurate in its tail, from one exponential."""
    e = jnp.exp(jnp.where(x >= 0, -x, x))
    large = 1 / (1 + e)
    return jnp.where(x >= 0, large, e * large), jnp.where(x >= 0, e * large, large)
