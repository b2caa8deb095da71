"""Rows that have broken other libraries' softmax."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxacts
from devtools.running import value_and_slope
from tests.support.tools import assert_close, normal, value_and_pullback


def test_long_row_in_a_narrow_type(on):
    y, slope = value_and_slope(on(jaxacts.log_softmax))(jnp.zeros(70_000, jnp.float16))
    np.testing.assert_array_equal(y, np.float16(-11.15625))
    assert np.abs(slope).max() <= 1e-5


@pytest.mark.parametrize("save", ["input", "output"])
def test_saturated_softmax(on, save):
    for softmax in (on(jaxacts.softmax, save), jaxacts.reference.softmax):
        gradient = jax.grad(lambda x, f=softmax: f(x)[0])(jnp.array([20.0, 0.0]))
        assert_close(gradient, np.array([2.0611536e-9, -2.0611536e-9]), rtol=1e-5, atol=0)


@pytest.mark.parametrize("save", ["input", "output"])
def test_fully_masked_row(on, save):
    x, dy, nothing = normal((2, 5)), np.full((2, 5), np.inf, np.float32), np.zeros(5, bool)
    for function, filler in ((jaxacts.softmax, 0), (jaxacts.log_softmax, -np.inf)):
        y, dx = value_and_pullback(on(function, save, where=nothing))(dy, x)
        np.testing.assert_array_equal(y, filler)
        np.testing.assert_array_equal(dx, 0)
