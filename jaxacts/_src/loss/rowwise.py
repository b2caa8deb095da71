"""Arithmetic on one number per row, in which a row without a cotangent has gradient 0."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxacts._src.core.differentiation import run_operation
from jaxacts._src.core.operation import Arrays, Operation
from jaxacts._src.core.settings import Choice


@dataclass(frozen=True, kw_only=True)
class _Rowwise(Operation):
    """The inputs are named by their positions among the leaves of the arguments."""

    formula: Callable[..., Array]
    arguments: jax.tree_util.PyTreeDef

    @property
    def name(self) -> str:
        return self.formula.__name__.lstrip("_")

    def _at(self, inputs: Arrays) -> tuple[Callable[[Arrays], Array], Arrays]:
        def value(variables: Arrays) -> Array:
            leaves = ({**inputs, **variables}[name] for name in sorted(self.inputs, key=int))
            return self.formula(*self.arguments.unflatten(leaves))

        return value, {name: inputs[name] for name in self.variables}

    def forward(self, inputs: Arrays) -> Arrays:
        value, variables = self._at(inputs)
        return {"y": value(variables)}

    def pullback(self, residuals: Arrays, cotangents: Arrays) -> Arrays:
        dy = cotangents["y"]
        (gradients,) = jax.vjp(*self._at(residuals))[1](dy)
        return {name: jnp.where((dy == 0) & jnp.isnan(d), 0, d) for name, d in gradients.items()}

    def pushforward(self, residuals: Arrays, tangents: Arrays) -> Arrays:
        value, variables = self._at(residuals)
        return {"y": jax.jvp(value, (variables,), (dict(tangents),))[1]}


def rowwise(formula: Callable[..., Array], *arguments: Any) -> Array:
    """formula(*arguments), for pytrees of arrays that have one shape and sharding.

    JAX would multiply a cotangent of 0 by a bad row's NaN. Here a mask hides that row completely.
    """
    leaves, tree = jax.tree.flatten(arguments)
    inputs = {str(position): leaf for position, leaf in enumerate(leaves)}
    floats = tuple(name for name, a in inputs.items() if jnp.issubdtype(a.dtype, jnp.floating))
    op = _Rowwise(
        implementation=Choice("reference"),
        variables=floats,
        constants=tuple(name for name in inputs if name not in floats),
        formula=formula,
        arguments=tree,
    )
    return run_operation(op, **inputs)
