"""`save="int8"` in `optimize` and in the layers, and training in every `save` mode."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.ad_checkpoint import checkpoint_name

import jaxacts
from benchmarks import training
from models import SIZE, mlp
from models.costs import cost
from tests.int8.test_int8_checkpoint import distance, kept_bytes
from tests.layers.test_gated_mlp import Plain, each_library
from tests.support.tools import normal

ROWS, HIDDEN = 64, 256
X, KEEP = normal((ROWS, 4), scale=1), normal((ROWS, HIDDEN)) < 1
WEIGHTS = [normal((4, HIDDEN), seed=seed, scale=0.5) for seed in range(3)]
HIDDEN_BYTES = ROWS * HIDDEN * 4
IN_8_BITS = ROWS * (HIDDEN + HIDDEN // 8)
policies = jax.checkpoint_policies

UNITS = {
    "swiglu": (2, lambda g, u: jax.nn.silu(g) * u),
    "gelu with a bias and dropout": (
        1,
        lambda g, _: jnp.where(KEEP, jax.nn.gelu(g + X[0, 0]) / 0.7, 0),
    ),
    "relu": (1, lambda g, _: jax.nn.relu(g)),
    "a gate with no fused kernel": (2, lambda g, u: u * jax.nn.softplus(g)),
    "gpt-oss": (2, lambda g, u: (jnp.clip(u, -7, 7) + 1) * jax.nn.silu(jnp.minimum(g, 7))),
}


def block(unit, weights, x):
    gate, up = (checkpoint_name(x @ w, "hidden") for w in weights[:2])
    return x + checkpoint_name(unit(gate, up), "hidden") @ weights[2].T / 16


def rounded_places(function, *args):
    places = jaxacts.explain(jaxacts.optimize(function, save="int8"), *args)
    return [place for place in places if "int8_checkpoint" in (place.replacement or "")]


def check_gradients(loss):
    versions = jaxacts.optimize(loss, save="int8"), loss
    ours, plain = jax.jit(lambda *a: [jax.value_and_grad(f, (0, 1))(*a) for f in versions])(
        WEIGHTS, X
    )
    np.testing.assert_allclose(ours[0], plain[0], rtol=1e-6)
    used = (jax.tree.map(np.add, each[1][0], WEIGHTS) for each in (ours, plain))
    assert (
        distance(*used) < 0.015
        and 0 < distance(ours[1][1], plain[1][1]) + distance(ours[1][0][2], plain[1][0][2]) < 0.03
    )


@pytest.mark.parametrize("name", UNITS)
def test_optimize_keeps_each_input_in_8_bits(name):
    count, unit = UNITS[name]

    def loss(weights, x):
        return jnp.square(block(unit, weights, x)).sum()

    check_gradients(loss)
    kept = kept_bytes(jaxacts.optimize(loss, save="int8"), WEIGHTS, X)
    dropout = (KEEP.nbytes + HIDDEN_BYTES) * ("dropout" in name)  # XLA folds the array of zeros.
    assert 0 < kept - count * IN_8_BITS - dropout < IN_8_BITS


POLICIES = {
    "named": policies.save_only_these_names("hidden"),
    "dots": policies.dots_saveable,
    "none": "no checkpoint",
    "full": policies.nothing_saveable,
    "all but some": policies.save_anything_except_these_names("other"),
}


@pytest.mark.parametrize("name", POLICIES)
@pytest.mark.slow
def test_under_a_scan_it_rounds_what_the_policy_would_keep(name):
    layer = partial(block, UNITS["swiglu"][1])
    layer = layer if name == "none" else jax.checkpoint(layer, policy=POLICIES[name])

    def loss(weights, x):
        return jnp.square(lax.scan(lambda x, _: (layer(weights, x), None), x, length=4)[0]).sum()

    before, after = (kept_bytes(f, WEIGHTS, X) for f in (loss, jaxacts.optimize(loss, save="int8")))
    if name in ("full", "all but some"):
        assert after == before and not rounded_places(loss, WEIGHTS, X)
        return
    check_gradients(loss)
    assert 8 * IN_8_BITS < after < 9 * IN_8_BITS
    places = jaxacts.explain(loss, WEIGHTS, X)
    assert 'save="int8" would free' in repr(places)
    if name != "none":
        (place,) = rounded_places(loss, WEIGHTS, X)
        assert place.frees == places[0].int8_frees == pytest.approx(before - after, rel=0.3)


def test_a_checkpoint_around_a_scan_still_keeps_nothing():
    @jax.checkpoint
    def loss(weights, x):
        layer = partial(block, UNITS["swiglu"][1], weights)
        return jnp.square(lax.scan(lambda x, _: (layer(x), None), x, length=4)[0]).sum()

    check_gradients(loss)
    assert kept_bytes(jaxacts.optimize(loss, save="int8"), WEIGHTS, X) < IN_8_BITS


def test_it_is_never_a_default_and_needs_a_matmul():
    def loss(weights, x):
        return block(UNITS["swiglu"][1], weights, x).sum()

    assert "int8_checkpoint" not in str([p.replacement for p in jaxacts.explain(loss, WEIGHTS, X)])
    assert not rounded_places(lambda w, x: jax.nn.gelu(x @ w).sum(), WEIGHTS[0], X)
    with jaxacts.options(save="int8"):
        assert jaxacts.explain(loss, WEIGHTS, X)[0].replacement == "int8_checkpoint(x, up)"


def test_optimize_adds_no_checkpoint_around_a_layer_in_8_bits():
    def loss(weights, x):
        layer = jaxacts.int8_checkpoint(partial(block, UNITS["swiglu"][1], weights))
        return lax.scan(lambda x, _: (jax.nn.gelu(layer(x)) ** 3, None), x, length=4)[0].sum()

    assert (
        kept_bytes(jaxacts.optimize(loss), WEIGHTS, X)
        <= kept_bytes(loss, WEIGHTS, X)
        < HIDDEN_BYTES
    )


@pytest.mark.slow
@pytest.mark.optimized
def test_on_an_h100_it_needs_less_than_an_exact_checkpoint():
    build = partial(mlp, jax.nn.gelu, SIZE, scan=True)
    ours, exact = cost(build().optimized(save="int8")), cost(build(recompute=True))
    assert ours.scratch <= 0.7 * exact.scratch and ours.moved <= 1.02 * exact.moved


@each_library
def test_a_gated_mlp_keeps_gate_and_up_in_8_bits(build):
    plain = Plain(HIDDEN, use_bias=True)
    shapes = jax.eval_shape(plain.init, jax.random.key(0), X)["params"]
    params = jax.tree.map(lambda each: normal(each.shape, scale=0.5), shapes)
    versions = build(HIDDEN, save="int8", use_bias=True), lambda p, x: plain.apply({"params": p}, x)
    steps = [jax.value_and_grad(lambda *a, f=f: jnp.square(f(*a)).sum(), (0, 1)) for f in versions]
    ours, theirs = jax.jit(lambda *a: [step(*a) for step in steps])(params, X)
    assert distance(ours[0], theirs[0]) < 1e-5 < distance(ours[1], theirs[1]) < 0.015
    assert 2 * IN_8_BITS < kept_bytes(versions[0], params, X) < 3 * IN_8_BITS


def test_a_gated_mlp_of_linen_initializes_in_8_bits():
    variables = jax.eval_shape(
        jaxacts.layers.linen.GatedMLP(8, save="int8").init, jax.random.key(0), X
    )
    assert variables["params"]["down_proj"]["kernel"].shape == (8, 4)


@pytest.mark.slow
@pytest.mark.parametrize("is_llama", [True, False], ids=["llama", "gpt2"])
def test_training_follows_jax_nn_within_the_spread_between_seeds(is_llama):
    losses, sizes = training.versions(is_llama=is_llama), {"width": 16, "layers": 1}
    plain, *others = training.curves(losses, steps=45, seeds=3, is_llama=is_llama, **sizes).values()
    assert np.all(plain[:, -1] < 0.8 * plain[:, 0])
    for own in others:
        assert np.all(abs(own - plain) < plain.std(0, ddof=1))
