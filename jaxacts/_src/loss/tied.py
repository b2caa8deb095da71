"""Notices that the weights are a transposed embedding."""

from typing import Any

from jax import lax


def is_transposed(array: Any) -> bool:
    """Whether a traced array has just been transposed, and perhaps cast.

    The XLA of JAX 0.10 copies such an array before a loop reads it, unless the loop reads the
    original. This is only a hint, so it may look at tracers' private attributes: a wrong answer
    costs that copy and changes no result.
    """
    if (primal := getattr(array, "primal", None)) is not None:
        return is_transposed(primal)
    equation = getattr(array, "parent", None)
    primitive = getattr(equation, "primitive", None)
    if primitive is lax.convert_element_type_p:
        return any(map(is_transposed, getattr(equation, "in_tracers", ())))
    return primitive is lax.transpose_p
