"""Runs a callable that jaxacts knows nothing about as an activation."""

import jax
from jax import Array

from jaxacts._src.activations.lookup import Function
from jaxacts._src.core.dispatch import check_demand, demanded_backend
from jaxacts._src.core.primitives import forward_p
from jaxacts._src.core.settings import IMPLEMENTATION, SAVE, Choice


def compose(function: Function, *arrays: Array, implementation: Choice) -> Array:
    """Calls it so that any jaxacts calls inside follow `implementation` and keep their input."""
    with SAVE.context(Choice("input")), IMPLEMENTATION.context(implementation):
        if demanded_backend(implementation) and forward_p.name not in str(
            jax.make_jaxpr(function)(*arrays)
        ):
            check_demand(implementation, f"the activation {function!r} calls no jaxacts function")
        return function(*arrays)
