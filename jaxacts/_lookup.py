"""Finds the public functions by name. Pickles of version 0.1.0 look for `get` in this module."""

import functools
from collections.abc import Callable

from jax import Array

import jaxacts
from jaxacts._src.activations.lookup import NAME_HINTS
from jaxacts._src.core.arguments import one_of


@functools.cache
def functions() -> dict[str, Callable[..., Array]]:
    """The public functions that compute an array."""
    public = {name: getattr(jaxacts, name) for name in jaxacts.__all__}

    def computes_an_array(value: object) -> bool:
        result = getattr(value, "__annotations__", {}).get("return")
        return result in (Array, Array | tuple[Array, Array], jaxacts.SoftmaxStatistics)

    return {name: value for name, value in public.items() if computes_an_array(value)}


def get(name: str) -> Callable[..., Array]:
    """The jaxacts function of this name.

    Args:
        name: The function's name, in any letter case.

    Returns:
        The function itself.

    Examples:
        >>> jaxacts.get("GELU") is jaxacts.gelu
        True
    """
    return functions()[one_of("name", name, functions(), NAME_HINTS)]
