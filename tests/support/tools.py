"""Small helpers that many tests share."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import keystr

from jaxacts._src.runtime.backends import BACKENDS
from oracles.contract import DTYPES, widen


def slow_but(quick, cases):
    """Cases for `parametrize`, of which `make test-quick` runs only those in `quick`."""
    return [
        pytest.param(
            *case if type(case) is tuple else [case], marks=[pytest.mark.slow] * (case not in quick)
        )
        for case in cases
    ]


each_dtype = pytest.mark.parametrize("dtype", slow_but([jnp.bfloat16], DTYPES), ids=str)


def normal(shape, dtype=np.float32, seed=0, scale=2.0):
    return np.random.default_rng(seed).normal(scale=scale, size=shape).astype(dtype)


def assert_close(actual, expected, rtol=1e-4, atol=1e-5):
    assert jax.tree.map(jnp.shape, actual) == jax.tree.map(jnp.shape, expected)

    def check(path, got, want):
        np.testing.assert_allclose(widen(got), widen(want), rtol, atol, err_msg=keystr(path))

    jax.tree.map_with_path(check, actual, expected)


def value_and_pullback(function):
    """Takes the cotangent first: one of ones would hide a kernel that ignores it."""

    def run(dy, *args, **settings):
        y, pullback = jax.vjp(partial(function, **settings), *args)
        return y, *pullback(dy)

    return run


def folded(function, *args):
    """Expected values. Of constants, XLA works most out while compiling, and so makes no code."""
    return jax.jit(lambda: function(*jax.tree.map(jnp.asarray, args)))()


def residuals(function, *args):
    return jax.tree.leaves(jax.vjp(function, *map(jnp.asarray, args))[1])


def launches():
    return BACKENDS["emulator"].module.launches()
