"""Small helpers that many tests share."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, Mesh

from jaxacts._wiring.backends import BACKENDS
from tests.support.contract import DTYPES, widen

each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)
each_axis_type = pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit], ids=str)


def normal(shape, dtype=np.float32, seed=0, scale=2.0):
    return np.random.default_rng(seed).normal(scale=scale, size=shape).astype(dtype)


def assert_close(actual, expected, rtol=1e-4, atol=1e-5):
    assert jax.tree.map(jnp.shape, actual) == jax.tree.map(jnp.shape, expected)
    check = partial(np.testing.assert_allclose, rtol=rtol, atol=atol)
    jax.tree.map(lambda a, b: check(widen(a), widen(b)), actual, expected)


def value_and_pullback(function):
    """Takes the cotangent first: one of ones would hide a kernel that ignores it."""

    def run(dy, *args):
        y, pullback = jax.vjp(function, *args)
        return y, *pullback(dy)

    return run


def residuals(function, *args):
    return jax.tree.leaves(jax.vjp(function, *map(jnp.asarray, args))[1])


def mesh_4x2(devices, axis_type):
    return Mesh(np.reshape(devices, (4, 2)), ("data", "model"), axis_types=(axis_type,) * 2)


def launches():
    return BACKENDS["emulator"].module.launches()


def value_and_slope(function):
    def run(x):
        y, pullback = jax.vjp(function, x)
        return y, *pullback(jnp.ones_like(y))

    return run


def defaults_to_output(function, dtype):
    def program(save):
        run = value_and_slope(partial(function, save=save))
        return str(jax.make_jaxpr(run)(jax.ShapeDtypeStruct((8,), dtype)))

    return program(None) != program("input")


def variants(implementation):
    """Sets up, and names, each way in which an implementation can compute."""
    module = BACKENDS[implementation].module if implementation in ("emulator", "cpu") else None
    if module is None:
        yield implementation
        return
    if implementation == "cpu":
        select, choices = module.use_level, module.available_levels()
    else:
        select = module.set_error_signs
        choices = [*range(2**module.ERROR_SOURCES), module.MIXED_ERRORS]
    try:
        for choice in choices:
            select(choice)
            yield f"{implementation} {choice}"
    finally:
        select(choices[-1])
