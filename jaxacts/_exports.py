"""Publishes functions, so that adding one means editing no list.

Editors and type checkers read the stubs that scripts/write_stubs.py makes of the result.
"""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])

# The published functions of each package, by name.
PUBLISHED: dict[str, dict[str, Callable[..., Any]]] = {"jaxacts": {}, "jaxacts.reference": {}}


def publish(function: _Function) -> _Function:
    """Adds a function to its module's `__all__`, and names it after the public package.

    A pickle then refers to `jaxacts.gelu`, and not to a private module that may move.
    """
    vars(sys.modules[function.__module__]).setdefault("__all__", []).append(function.__name__)
    in_reference = function.__module__.startswith("jaxacts.reference")
    function.__module__ = "jaxacts.reference" if in_reference else "jaxacts"
    PUBLISHED[function.__module__][function.__name__] = function
    return function
