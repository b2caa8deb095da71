"""Programs whose meaning or accuracy a replacement could change."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import P, lax

import jaxacts
from tests.rewrite.programs import assert_all_the_same, normal, replacements


@pytest.mark.usefixtures("whatever_the_cost")
def test_each_example_keeps_its_own_mask(implementation):
    def attend(scores, mask):
        return jax.nn.softmax(scores, where=mask) @ jnp.array([1.0, 10, 100])

    optimized = jaxacts.optimize(jax.vmap(attend), implementation=implementation)
    for examples, expected in [(2, [1, 5.5]), (3, [1, 5.5, 37])]:
        arguments = jnp.zeros((examples, 2, 1, 3)), jnp.tri(examples, 3, dtype=bool)[:, None]
        assert replacements(optimized, *arguments)[0].startswith("softmax(x, where")
        y = jax.jit(lambda scores, mask: jax.vjp(lambda s: optimized(s, mask), scores)[0])(
            *arguments
        )
        np.testing.assert_allclose(y.ravel(), np.repeat(expected, 2), rtol=1e-5)


@pytest.mark.usefixtures("whatever_the_cost")
def test_a_replicated_operand_in_shard_map(implementation, devices):
    mesh = jax.make_mesh((2,), ("i",), (jax.sharding.AxisType.Auto,), devices=devices[:2])
    bodies = {
        "softplus": lambda x, w: x * jax.nn.softplus(w[0]),
        "tanh": lambda x, w: x @ jnp.tanh(w),
        "psum": lambda x, w: x @ lax.psum(jax.nn.gelu(w), "i"),
        "gate": lambda x, w: jax.nn.silu(w[:2]) * x,
        "bias": lambda x, w: jax.nn.gelu(w @ w + x[0]),
    }
    mapped = partial(jax.shard_map, mesh=mesh, in_specs=(P("i"), P()), out_specs=P("i"))
    cases = {name: (mapped(body), *normal((4, 4), (4, 4))) for name, body in bodies.items()}
    assert all(replacements(*case) for case in cases.values())
    assert_all_the_same(cases, implementation=implementation)


def _slopes(activation, points, dtype, implementation):
    """Of an activation of two arrays, between matmuls that change nothing."""

    def loss(x, eye):
        return (activation(x[:1] @ eye, x[1:] @ eye) @ eye).astype("float32").sum()

    x, eye = jnp.array([points, [1] * len(points)], dtype), jnp.eye(len(points), dtype=dtype)
    optimized = jaxacts.optimize(loss, implementation=implementation)
    assert replacements(optimized, x, eye)
    return np.asarray(jax.jit(jax.grad(optimized))(x, eye), np.float64)


@pytest.mark.usefixtures("whatever_the_cost")
def test_a_cast_to_float32_gets_its_accuracy(implementation):
    def wide(function):
        return lambda h, _: function(h.astype("float32")).astype(h.dtype)

    x = np.array([3, 3.5, 4])
    ours, _ = _slopes(wide(jnp.tanh), x, "bfloat16", implementation)
    np.testing.assert_allclose(ours, np.cosh(x) ** -2, rtol=2**-7)
    x = np.array([-1.25, -1.28125, -1.3125])  # Around silu's minimum, where y hardly changes.
    ours, _ = _slopes(wide(jax.nn.silu), x, "bfloat16", implementation)
    np.testing.assert_allclose(ours, (1 + x / (1 + np.exp(x))) / (1 + np.exp(-x)), rtol=2**-7)


@pytest.mark.usefixtures("whatever_the_cost")
def test_float16_keeps_the_gradient_at_small_gates(implementation):
    gate = np.array([2e-4, -1e-4])
    for unit in (lambda g, u: 1024 * jax.nn.silu(g) * u, lambda g, u: 1024 * (jax.nn.silu(g) * u)):
        _, of_up = _slopes(unit, gate, "float16", implementation)
        np.testing.assert_allclose(of_up, 512 * gate, rtol=2e-3)


@pytest.mark.usefixtures("whatever_the_cost")
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_it_works_from_the_output_only_where_that_is_precise(dtype):
    def model(x):
        names = (
            "gelu",
            "silu",
            "mish",
            "sigmoid",
            "tanh",
            "softplus",
            "elu",
            "softmax",
            "log_softmax",
        )
        for name in names:
            x = getattr(jax.nn, name)(x @ x)
        return (jax.nn.silu(x @ x) * (x @ x.T)) @ x

    with jaxacts.options(implementation="cpu"):
        places = jaxacts.explain(model, jax.ShapeDtypeStruct((8, 8), dtype))
    from_output = {place.found for place in places if 'save="output"' in place.replacement}
    expected = {
        "bfloat16": {"gelu", "silu", "mish", "silu · up", "softmax"},
        "float16": {"softmax"},
    }
    assert from_output == expected.get(dtype, set())
    # Called alone, these would keep their output.
    assert all('"input"' in p.replacement for p in places if p.found == "softplus")


def test_a_loss_makes_no_nan_of_its_own(implementation):
    def loss(x):
        return optax.softmax_cross_entropy_with_integer_labels(x, jnp.arange(2)).sum()

    optimized = jaxacts.optimize(loss, implementation=implementation)
    x = jnp.zeros((2, 2))
    assert replacements(optimized, x)
    with jax.debug_nans(True), jax.disable_jit():
        value, gradient = jax.value_and_grad(optimized)(x)
    np.testing.assert_allclose(value, 2 * np.log(2), rtol=1e-6)
    np.testing.assert_allclose(gradient, 0.5 - np.eye(2), rtol=1e-6)


@pytest.mark.usefixtures("whatever_the_cost")
def test_a_matmul_reads_grouped_probabilities_in_any_order():
    """All axes but the features have one length, so that a wrong order would still fit."""

    def attention(scores, result):
        def function(q, k):
            p = jax.nn.softmax(
                jnp.tanh(jnp.einsum(f"btkgd,bskd->{scores}", q, k)), scores.index("s")
            )
            return jnp.einsum(f"{scores},bskd->{result}", p, k)

        return function, *normal((3, 3, 3, 3, 2), (3, 3, 3, 2))

    orders = itertools.product(["bkgts", "bkstg", "gtbsk"], ["btkgd", "bkgtd", "bkdgt"])
    assert_all_the_same({each: attention(*each) for each in orders}, save="output")
