from collections.abc import Callable

from jax import Array

from jaxacts._arguments import one_of
from jaxacts._exports import PUBLISHED


def get(name: str) -> Callable[..., Array]:
    """The jaxacts function of this name, in any letter case.

    >>> jaxacts.get("GELU") is jaxacts.gelu
    True
    """
    functions = PUBLISHED["jaxacts"]
    return functions[one_of("name", name, sorted(functions))]
