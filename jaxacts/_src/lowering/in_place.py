"""Lets a benchmark time a kernel without the copies that working in place would cause there."""

import contextlib
from collections.abc import Iterator, Mapping

import jax

_IS_OFF = jax.make_user_context(False)


@contextlib.contextmanager
def switched_off() -> Iterator[None]:
    """XLA copies an operand before a call overwrites it, if the program must preserve it."""
    with _IS_OFF(True):
        yield


def allowed(aliases: Mapping[str, str]) -> Mapping[str, str]:
    return {} if _IS_OFF.value else aliases
