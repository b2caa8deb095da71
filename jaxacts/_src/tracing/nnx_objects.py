"""Lets a traced function change the objects of flax.nnx that its caller may change.

Flax marks each object with the trace that made it, and forbids changes in any other. Our trace ends
before the caller sees the objects again, and its tracers are exchanged, so the marks may move.
"""

import contextlib
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from jaxacts._src.tracing import stores


def among(objects: Iterable[Any]) -> list[Any]:
    """The modules and the variables."""
    nnx: Any = sys.modules.get("flax.nnx")
    return [x for x in objects if issubclass(type(x), (nnx.Pytree, nnx.Variable))] if nnx else []


def lending(roots: list[Any]) -> contextlib.AbstractContextManager[None]:
    """Call it in the caller's trace, and enter its result in ours."""
    if (tracers := sys.modules.get("flax.nnx.tracers")) is None:
        return contextlib.nullcontext()
    callers = tracers.TraceState()

    def move(old: Any, new: Any) -> None:
        for store in stores.find(roots, lambda x: type(x) is type(old) and x == old)[0]:
            store.exchange(dict.fromkeys(map(id, store.things), new))

    @contextlib.contextmanager
    def lent() -> Iterator[None]:
        move(callers, ours := tracers.TraceState())
        try:
            yield
        finally:
            move(ours, callers)

    return lent()
