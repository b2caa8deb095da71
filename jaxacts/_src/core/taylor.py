"""Support for jax.experimental.jet, which propagates Taylor series.

jet fails on every function with a custom derivative rule, so under it an operation binds its
primitive directly. The series then comes from the primitive's own derivatives.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive

from jaxacts._src.core.operation import Operation
from jaxacts._src.core.primitives import forward_p, pullback_p, pushforward_p
from jaxacts._src.internals import jet_rules

Path = Callable[[Array], list[Array]]


def enter_jet() -> bool:
    """Whether jet is tracing this call. If so, jet learns the primitives' rules."""
    if (rules := jet_rules()) is None:
        return False
    for primitive in (forward_p, pullback_p, pushforward_p):
        rules[primitive] = partial(_propagate, primitive)
    return True


def _propagate(
    primitive: Primitive, primals: Sequence[Array], series: Sequence[Sequence[Array]], op: Operation
) -> tuple[list[Array], Any]:
    def argument(t: Array, primal: Array, terms: Sequence[Array]) -> Array:
        if not jnp.issubdtype(primal.dtype, jnp.floating):
            return primal
        total = jnp.zeros_like(primal)
        for term in reversed(terms):
            total = (total + term.astype(primal.dtype)) * t.astype(primal.dtype)
        return primal + total

    def results(t: Array) -> list[Array]:
        return primitive.bind(*map(partial(argument, t), primals, series), op=op)

    path: Path = results
    coefficients = []
    for order in range(1, len(series[0]) + 1):
        path = partial(_derivative_over, order, path)
        coefficients.append(path(jnp.zeros(())))
    return primitive.bind(*primals, op=op), list(map(list, zip(*coefficients, strict=True)))


def _derivative_over(divisor: int, path: Path, t: Array) -> list[Array]:
    return jax.jvp(path, (t,), (jnp.ones_like(t) / divisor,))[1]
