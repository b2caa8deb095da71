"""The gated forms, `bias=` and prelu, against compositions in float64."""

import inspect
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxacts
from jaxacts.reference._probing import find_activation
from tests.support.contract import MINIMUM_WORST, Truth, last_place, widen
from tests.support.exact import DEFAULT_CASES, case
from tests.support.tools import assert_close, each_dtype, normal, value_and_pullback, variants

pytestmark = pytest.mark.usefixtures("x64")

# Aligned, ragged, one column, and more rows than one partial sum takes.
SHAPES = [(67, 24), (3, 5, 37), (130, 1), (1031,)]
FUSED_GATES = [c for c in DEFAULT_CASES if find_activation(c.function()).fuses_gate]
BIASED = [c for c in DEFAULT_CASES if "bias" in inspect.signature(c.function()).parameters]


def shape_for(index, dtype):
    """Rotates, so that every function and every dtype meets several shapes."""
    return SHAPES[(index + dtype.itemsize // 2) % len(SHAPES)]


def wide_dtype(dtype):
    return np.dtype(np.float64 if dtype == np.float64 else np.float32)


def exact(case, x, dtype):
    """Value and slope at a float64 x, each with the error that `dtype` allows."""
    truth = Truth(case, wide_dtype(dtype), x)
    # A 16-bit kernel may spend up to half of the last place on a cheaper formula.
    spent = float(jnp.finfo(dtype).eps) / 4 if dtype.itemsize == 2 else 0
    pairs = (truth.value, truth.value_bound), (truth.slope, truth.slope_bound)
    return [(widen(t), widen(2 * bound + spent * np.abs(t))) for t, bound in pairs]


def assert_rounds(got, want, slack, dtype):
    assert (got.dtype, got.shape) == (dtype, want.shape)
    assert np.all(np.abs(widen(got) - want) <= slack + last_place(want, dtype) * 0.501)


def assert_sums(got, terms, slack, dtype):
    """The column sums of `terms`, accumulated in float32 or wider."""
    rows = tuple(range(terms.ndim - 1))
    rounding = 16 * np.finfo(wide_dtype(dtype)).eps * np.abs(terms).sum(rows)
    assert_rounds(
        got,
        terms.sum(rows),
        np.broadcast_to(slack, terms.shape).sum(rows) + rounding,
        wide_dtype(dtype),
    )


def gated_truth(case, gate, up, dy, dtype):
    (value, value_slack), (slope, slope_slack) = exact(case, gate, dtype)
    y = value * up, value_slack * np.abs(up) + np.abs(value * up) * np.finfo(wide_dtype(dtype)).eps
    return (
        y,
        (slope * up * dy, slope_slack * np.abs(up * dy)),
        (value * dy, value_slack * np.abs(dy)),
    )


@each_dtype
@pytest.mark.parametrize(
    "index, case", list(enumerate([*FUSED_GATES, case("elu", alpha=0.5)])), ids=str
)
def test_gated(index, case, dtype, implementation):
    shape = shape_for(index, dtype)
    gate, up, dy = (normal(shape, dtype, seed) for seed in range(3))
    bias = normal(2 * shape[-1], wide_dtype(dtype), 3)
    f = partial(jaxacts.gated, activation=case.function(), implementation=implementation)
    packed = np.concatenate([gate, up], -1)

    @jax.jit
    def run(dy, gate, up, packed, bias):
        with_bias = value_and_pullback(lambda x, b: f(x, bias=b))(dy, packed, bias)
        return value_and_pullback(f)(dy, gate, up), value_and_pullback(f)(dy, packed), with_bias

    plain = gated_truth(case, widen(gate), widen(up), widen(dy), dtype)
    shifted = widen(packed.astype(bias.dtype) + bias)
    biased = gated_truth(case, *np.split(shifted, 2, -1), widen(dy), dtype)
    for _ in variants(implementation):
        two, one, (*with_bias, dbias) = run(dy, gate, up, packed, bias)
        for got, want in zip(two, plain, strict=True):
            assert_rounds(got, *want, dtype)
        for (y, dx), (want_y, *halves) in ((one, plain), (with_bias, biased)):
            want_dx = [np.concatenate(parts, -1) for parts in zip(*halves, strict=True)]
            assert_rounds(y, *want_y, dtype)
            assert_rounds(dx, *want_dx, dtype)
        assert_sums(dbias, *want_dx, dtype)


@each_dtype
@pytest.mark.parametrize("index, case", list(enumerate(BIASED)), ids=str)
def test_bias(index, case, dtype, implementation):
    shape = shape_for(index, dtype)
    x, dy, bias = (
        normal(shape, dtype),
        normal(shape, dtype, 1),
        normal(shape[-1], wide_dtype(dtype), 2),
    )

    def run(save):
        f = case.function(save=save, implementation=implementation)
        return value_and_pullback(lambda x, b: f(x, bias=b))

    both = jax.jit(lambda *args: (run("input")(*args), run("output")(*args)))
    value, (slope, slack) = exact(case, widen(x.astype(bias.dtype) + bias), dtype)
    from_output = {
        "relu": 0,
        "squared_relu": float(jnp.finfo(dtype).eps) * 2 * np.abs(slope)
        + 4e-4 * (dtype == np.float16),
    }
    slacks = slack, slack + from_output.get(case.name, MINIMUM_WORST[dtype])
    for _ in variants(implementation):
        for (y, dx, dbias), slack in zip(both(dy, x, bias), slacks, strict=True):
            assert_rounds(y, *value, dtype)
            assert_rounds(dx, slope * widen(dy), slack * np.abs(widen(dy)), dtype)
            assert_sums(dbias, slope * widen(dy), slack * np.abs(widen(dy)), dtype)


@each_dtype
@pytest.mark.parametrize("shape", SHAPES[:2], ids=str)
def test_prelu(shape, dtype, implementation):
    x, dy = normal(shape, dtype), normal(shape, dtype, 1)
    slopes = normal(shape[-1], wide_dtype(dtype), 2)
    run = jax.jit(value_and_pullback(partial(jaxacts.prelu, implementation=implementation)))
    for slope in (slopes, slopes[0]):
        y, dx, dslope = run(dy, x, slope)
        factor = np.where(x >= 0, 1, widen(slope))
        for got, want in ((y, factor * widen(x)), (dx, factor * widen(dy))):
            assert_rounds(got, want, np.abs(want) * np.finfo(slopes.dtype).eps, dtype)
        terms = np.minimum(widen(x), 0) * widen(dy)
        assert_sums(dslope.reshape(-1), terms.reshape(-1, slope.size), 0, dtype)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_glu_on_any_axis(axis, implementation):
    x = normal((4, 6, 16))
    dy = normal(jax.nn.glu(x, axis).shape, seed=1)
    ours = partial(jaxacts.glu, axis=axis, implementation=implementation)
    assert_close(
        value_and_pullback(ours)(dy, x), value_and_pullback(partial(jax.nn.glu, axis=axis))(dy, x)
    )


def test_a_bias_gradient_is_wide_and_repeatable(implementation):
    x, bias = jnp.ones((5000, 40), jnp.bfloat16), jnp.zeros(40, jnp.float32)
    relu = partial(jaxacts.relu, implementation=implementation)
    run = jax.jit(value_and_pullback(lambda x, b: relu(x, bias=b)))
    np.testing.assert_array_equal(run(x, x, bias)[2], 5000)  # A bfloat16 sum would stop at 256.
    assert run(x, x, bias.astype(jnp.bfloat16))[2].dtype == jnp.bfloat16
    dy = normal(x.shape, jnp.bfloat16)
    np.testing.assert_array_equal(run(dy, x, bias)[2], run(dy, x, bias)[2])


def test_the_named_forms():
    gate, up = normal((3, 8)), normal((3, 8), seed=1)
    for module in (jaxacts, jaxacts.reference):
        assert_close(module.swiglu(gate, up), jax.nn.silu(gate) * up)
        assert_close(module.reglu(gate, up), jax.nn.relu(gate) * up)
        assert_close(module.geglu(gate, up, approximate=False), jax.nn.gelu(gate, False) * up)
        assert_close(module.gated(gate, up, "tanh"), np.tanh(gate) * up)
        assert_close(
            module.gated(gate, up, jaxacts.compat.huggingface.ACT2FN["relu2"]),
            np.maximum(gate, 0) ** 2 * up,
        )
        assert_close(module.prelu(-2.0, 0.25), -0.5)
        assert module.swiglu(gate.astype(jnp.bfloat16), up).dtype == np.float32
        np.testing.assert_array_equal(module.reglu(np.array([-1, 2, 3, 4])), [0, 8])


def test_a_fused_gate_may_have_parameters(monkeypatch):
    """No built function has both, but one that is added by CONTRIBUTING.md may."""
    monkeypatch.setattr(type(find_activation("elu")), "fuses_gate", True)
    gate, up = normal((2, 3, 8))

    def ours(alpha, implementation=None):
        activation = partial(jaxacts.elu, alpha=alpha)
        return jaxacts.gated(gate, up, activation, implementation=implementation)

    program = jax.jit(lambda: ours(0.25, "cpu")).lower().as_text()
    assert 'form = "gated"' in program and "parameters = dense<2.500000e-01>" in program
    expected = jax.nn.elu(gate, 0.25) * up
    assert_close([ours(0.25), jax.jit(ours)(0.25)], [expected, expected])
