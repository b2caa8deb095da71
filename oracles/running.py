"""Runs jaxacts's functions in the ways in which their accuracy is judged."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxacts._src.runtime.backends import BACKENDS

Results = Callable[..., tuple[Array, ...]]


def value_and_slope(function: Callable[..., Array]) -> Results:
    def run(x: Any, **settings: Any) -> tuple[Array, ...]:
        y, pullback = jax.vjp(partial(function, **settings), x)
        return y, *pullback(jnp.ones_like(y))

    return run


def _slope(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda x, **settings: value_and_slope(function)(x, **settings)[1]


def reverse_curvature(function: Callable[..., Array]) -> Callable[..., Array]:
    return _slope(_slope(function))


def forward_curvature(function: Callable[..., Array]) -> Callable[..., Array]:
    """Forward mode over the reverse-mode slope."""

    def run(x: Any, **settings: Any) -> Array:
        return jax.jvp(partial(_slope(function), **settings), (x,), (jnp.ones_like(x),))[1]

    return run


def curvatures(function: Callable[..., Array]) -> Results:
    both = reverse_curvature(function), forward_curvature(function)
    return lambda x, **settings: tuple(each(x, **settings) for each in both)


def defaults_to_output(function: Callable[..., Array], dtype: DTypeLike) -> bool:
    def program(save: str | None) -> str:
        run = value_and_slope(partial(function, save=save))
        return str(jax.make_jaxpr(run)(jax.ShapeDtypeStruct((8,), dtype)))

    return program(None) != program("input")


# The emulator's approximate instructions, by the bit that gives the sign of their error.
_ERROR_SOURCES = {"ex2": 1, "rcp": 2, "lg2": 4, "sqrt": 4}


def _error_sources(emulator: Any, run: Callable[[], Any]) -> int:
    """The bits of the approximate instructions in the kernels that `run` launches."""
    emulator.start_recording()
    try:
        jax.block_until_ready(run())
    finally:
        symbols = {symbol for symbol, *_ in emulator.stop_recording()}
    ptx = "".join(map(emulator.ptx_of, symbols))
    if "call" in ptx:  # The maths library may use any of them.
        return -1
    return sum({bit for name, bit in _ERROR_SOURCES.items() if f"{name}.approx" in ptx})


def variants(implementation: str, run: Callable[[], Any] | None = None) -> Iterator[str]:
    """Sets up, and names, each way in which an implementation can compute, or can compute `run`."""
    module = BACKENDS[implementation].module if implementation in ("emulator", "cpu") else None
    if module is None:
        yield implementation
        return
    if implementation == "cpu":
        select, choices = module.use_level, module.available_levels()
    else:
        select = module.set_error_signs
        used = _error_sources(module, run) if run else -1
        choices = [signs for signs in range(2**module.ERROR_SOURCES) if used and not signs & ~used]
        choices.append(module.MIXED_ERRORS)
    try:
        for choice in choices:
            select(choice)
            yield f"{implementation} {choice}"
    finally:
        select(choices[-1])
