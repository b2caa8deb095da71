"""What the checkpoint of a loop keeps, and that it changes nothing else."""

import re
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax
from jax.experimental import io_callback

import jaxacts
from jaxacts._src.rewrite.graph import trace
from jaxacts._src.rewrite.plan import Plan
from jaxacts._src.rewrite.repetition import Repetition
from models import MODELS
from models.model import array
from tests.rewrite.programs import (
    ARGUMENTS,
    HIDDEN_BYTES,
    assert_same_results,
    between_products,
    dropout,
    kept_bytes,
    normal,
    replacements,
    scanned,
)


def _lstm(x, w, _):
    def cell(state, x):
        i, f, g, o = jnp.split((x + state[0]) @ w, 4, -1)
        c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
        return (jax.nn.sigmoid(o) * jnp.tanh(c), c), None

    return lax.scan(cell, (x, x), jnp.stack([x] * 8))[0][0]


def _messages(h, v, w):
    edges = np.arange(8 * len(h)) % len(h)
    return jax.ops.segment_sum(jnp.concatenate([h[edges]] * 4, -1) @ w, edges[::-1], len(h))


@pytest.mark.parametrize("function", [_lstm, scanned(_messages)], ids=["factors", "a gather"])
def test_a_loop_stacks_nothing_that_is_cheap_to_compute(function):
    assert kept_bytes(jaxacts.optimize(function), *ARGUMENTS) < 0.7 * kept_bytes(
        function, *ARGUMENTS
    )


def _with_adapter(x, v, w):
    return jnp.sin(x @ v + 2 * (x @ v[:, :8]) @ v[:8]) @ w


def _with_float32_sums(x, v, w):
    return jnp.sin(jnp.dot(x, v, preferred_element_type="float32").astype(x.dtype)) @ w


with_dots_saved = partial(jax.checkpoint, policy=jax.checkpoint_policies.dots_saveable)


@pytest.mark.parametrize("block", [_with_adapter, _with_float32_sums])
@pytest.mark.parametrize("policy", [lambda block: block, with_dots_saved], ids=["ours", "theirs"])
def test_a_checkpoint_keeps_a_sum_or_a_cast_in_place_of_its_matmuls(block, policy):
    function = scanned(policy(block))
    ours, theirs = (
        kept_bytes(f, *ARGUMENTS)
        for f in (jaxacts.optimize(function), scanned(with_dots_saved(block)))
    )
    assert theirs - ours == 8 * HIDDEN_BYTES
    (place,) = jaxacts.explain(function, *ARGUMENTS)
    assert Path(place.file).parent == Path(__file__).parent
    np.testing.assert_allclose(place.frees, kept_bytes(function, *ARGUMENTS) - ours, rtol=0.15)
    x, v, w = normal((8, 8), (8, 16), (16, 8), dtype="bfloat16")
    assert_same_results(scanned(policy(block), 2), x, v / 8, w / 8, tolerance=2e-2)


def _attention(x, v, w):
    scores = jnp.tanh(x @ v).astype("float32")
    p = jax.nn.softmax(scores, where=np.arange(scores.shape[-1]) > 0).astype(x.dtype)
    return dropout(p) @ w


@pytest.mark.parametrize("devices", [1, 2])
def test_a_loop_stacks_no_float32_softmax(devices):
    function, mesh = scanned(_attention), jax.sharding.AbstractMesh((devices,), ("x",))
    with jax.softmax_custom_jvp(True), jax.sharding.use_abstract_mesh(mesh):
        by_hand = kept_bytes(scanned(with_dots_saved(_attention)), *ARGUMENTS)
        assert kept_bytes(jaxacts.optimize(function), *ARGUMENTS) < 1.01 * by_hand


@pytest.mark.sharding
def test_a_repeated_softmax_has_the_same_derivatives(monkeypatch):
    monkeypatch.setattr(Plan, "_objection", lambda _, o, __: "no" * (not o.candidate.is_repeated))
    function, arguments = scanned(_attention, 2), normal((8, 4), (4, 16), (16, 4))

    def curvature(f):  # The jit hides the second differentiation from `optimize`.
        slope = jax.jit(jax.grad(lambda x: jnp.sin(f(x, *arguments[1:])).sum()))
        return jax.jvp(slope, arguments[:1], arguments[:1])

    mesh = jax.sharding.Mesh(jax.devices("cpu")[:2], ("x",))
    with jax.softmax_custom_jvp(True), jax.set_mesh(mesh):
        assert replacements(function, *arguments)[0].startswith("softmax(x, where")
        ours, theirs = curvature(jaxacts.optimize(function)), curvature(function)
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


def _printing(x):
    jax.debug.callback(lambda _: None, x[0, 0])
    return x


APART = {
    "a checkpoint": jax.checkpoint(lambda x: x @ (x.T @ x) / len(x)),
    "a checkpoint in a jit": jax.jit(lambda x: jax.checkpoint(lambda x: x @ (x.T @ x))(x) / len(x)),
    "a checkpoint that keeps all": jax.checkpoint(
        lambda x: jnp.tanh(x), policy=jax.checkpoint_policies.everything_saveable
    ),
    "an effect": _printing,
}


@pytest.mark.usefixtures("defaults")
@pytest.mark.parametrize("other", APART.values(), ids=APART)
def test_a_loops_checkpoint_goes_around_what_it_would_change(other):
    def block(x, v, w):
        v, w = v.astype(x.dtype), w.astype(x.dtype)
        return dropout(jax.nn.gelu(other(jnp.tanh(x)) @ v)) @ w

    def step(function):
        return str(jax.make_jaxpr(jax.grad(lambda *a: function(*a).sum(), (0, 1, 2)))(*arguments))

    arguments = ARGUMENTS[0], *(array(*each.shape, dtype="float32") for each in ARGUMENTS[1:])
    ours, theirs = jaxacts.optimize(scanned(block)), scanned(block)
    assert kept_bytes(ours, *arguments) < 0.4 * kept_bytes(theirs, *arguments)
    for name in ("dot_general", "debug_callback"):
        assert step(ours).count(name) == step(theirs).count(name)
    x, v, w = normal((8, 4), (4, 16), (16, 4))
    assert_same_results(scanned(block, 2), x, v / 4, w / 4)


def test_a_loop_inside_a_loop_stacks_nothing_in_its_second_run():
    def function(x, v, w):
        inner = scanned(between_products(lambda x: dropout(jax.nn.gelu(x))), trips=3)
        return scanned(lambda *a: jnp.sin(jnp.sin(inner(*a))), trips=2)(x, v, w).sum()

    step = jax.make_jaxpr(jax.grad(jaxacts.optimize(function), (0, 1, 2)))(*ARGUMENTS)
    stacking = r"bf16\[3,4096,1024\][^=\n]*(\n[^=\n]*)?= scan"
    assert len(re.findall(stacking, str(step))) == 1


def test_a_loops_checkpoint_casts_shared_weights_only_once():
    def function(x, v, w):
        def cell(h, _):
            return dropout(jax.nn.gelu(h @ v.astype(h.dtype))) @ w.astype(h.dtype), None

        return lax.scan(cell, x, length=8)[0].sum()

    arguments = ARGUMENTS[0], *(array(*each.shape, dtype="float32") for each in ARGUMENTS[1:])
    assert replacements(function, *arguments) == ["checkpoint(body)"]
    step = jax.make_jaxpr(jax.grad(jaxacts.optimize(function), (1, 2)))(*arguments)
    loops = str([each.params["jaxpr"] for each in step.eqns if each.primitive.name == "scan"])
    assert "dot_general" in loops
    assert not re.search(r"bf16\[(256,1024|1024,256)\] = convert_element_type", loops)


def test_a_loop_gets_no_checkpoint_that_would_refuse_a_rule_s_callback():
    logged = jax.custom_vjp(lambda x: x)
    logged.defvjp(lambda x: (x, io_callback(lambda _: None, None, x)), lambda _, dy: (dy,))
    function = scanned(between_products(lambda x: dropout(jax.nn.gelu(logged(x)))), trips=2)
    x, v, w = normal((8, 4), (4, 16), (16, 4))
    assert_same_results(function, x, v / 4, w / 4)


@pytest.mark.parametrize("name", ["pair", "lora", "gpt-oss", "dit"])
def test_a_scan_keeps_no_more_than_under_dots_saveable(name):
    plain, by_hand = MODELS[name].step(), MODELS[name].step(MODELS[name].checkpointed)

    def kept(step):
        return kept_bytes(
            lambda w, *rest: step.loss(w, *map(lax.stop_gradient, rest)), *step.arguments
        )

    assert kept(plain.optimized()) <= 1.01 * kept(by_hand)


def test_a_loops_checkpoint_covers_what_derivatives_compute():
    names = "gelu silu mish sigmoid tanh softplus soft_sign elu squareplus hard_silu relu relu6"
    functions = [
        *map(vars(jax.nn).get, names.split()),
        partial(jax.nn.gelu, approximate=False),
        lax.rsqrt,
        dropout,
    ]
    for function in functions:
        graph = trace(lambda x, f=function: jax.jvp(f, (x,), (x,)), ((4,), "float32"))
        recomputes = Repetition(graph, 1).recomputes
        assert [node.name for node in graph.nodes if not recomputes(node)] == []


@pytest.mark.usefixtures("defaults")
def test_a_loops_checkpoint_keeps_its_results_and_repeats_no_matmul():
    function = scanned(between_products(lambda x: dropout(jax.nn.gelu(x))), trips=2)
    x, v, w = normal((8, 4), (4, 16), (16, 4))
    assert replacements(function, x, v, w) == ["checkpoint(body)"]
    assert_same_results(function, x, v / 4, w / 4)
    ours, theirs = (
        str(jax.make_jaxpr(jax.grad(lambda *a, f=f: f(*a).sum(), (0, 1, 2)))(x, v, w))
        for f in (jaxacts.optimize(function), function)
    )
    assert ours.count("dot_general") == theirs.count("dot_general")


CHEAP = {
    "logsumexp": lambda x: x * jax.nn.logsumexp(jnp.sin(x), -1, keepdims=True),
    "cumsum": lambda x: x * jnp.cumsum(x, 0),
    "pooling": lambda x: x * lax.reduce_window(x, -np.inf, lax.max, (2, 1), (1, 1), "SAME"),
    "a checkpoint without a matmul": jax.checkpoint(jax.nn.standardize),
    "a callback": lambda x: jnp.sin(_printing(jnp.sin(x))),
}


@pytest.mark.parametrize("step", CHEAP.values(), ids=CHEAP)
def test_a_loop_keeps_only_its_matmuls_and_its_carry(step):
    function, by_hand = scanned(between_products(step)), with_dots_saved(between_products(jnp.sin))
    ours = kept_bytes(jaxacts.optimize(function), *ARGUMENTS)
    assert ours <= kept_bytes(scanned(by_hand), *ARGUMENTS)


def test_an_effect_in_a_derivative_rule_happens_once():
    count, counted = jax.new_ref(0), jax.custom_vjp(lambda _, x: x)

    def forward(count, x):
        count[...] += 1
        return x, None

    counted.defvjp(forward, lambda _, dy: (None, dy))
    function = scanned(between_products(lambda x: jax.nn.gelu(counted(count, x))), trips=3)
    step = jax.grad(jaxacts.optimize(lambda *arguments: function(*arguments).sum()))
    jax.jit(step)(*normal((8, 4), (4, 16), (16, 4)))
    assert count[...] == 3


def test_keys_may_cross_a_checkpoint_of_the_body_s_under_the_check_for_their_reuse():
    def block(x, v, w):
        first, second = jax.random.split(jax.random.key(0))
        x = APART["a checkpoint"](jax.nn.gelu(x) * jax.random.bernoulli(first, 0.5, x.shape))
        return jax.nn.gelu(x @ v) @ w * jax.random.bernoulli(second, 0.5, x.shape)

    x, v, w = normal((8, 4), (4, 16), (16, 4))
    with jax.debug_key_reuse(True):
        assert_same_results(scanned(block, 2), x, v / 4, w / 4)


@pytest.mark.sharding
def test_a_loop_may_sum_an_unreduced_array():
    def body(h, w):
        parts = jnp.dot(jax.nn.gelu(h), w, out_sharding=P(None, None, unreduced={"m"}))
        return h * jax.reshard(parts.sum(1), P())[:, None], None

    def loss(x, w):
        return lax.scan(body, x, jnp.stack([w, w]) / 8)[0].sum()

    explicit, devices = (jax.sharding.AxisType.Explicit,), jax.devices("cpu")
    with jax.set_mesh(jax.make_mesh((2,), ("m",), explicit, devices=devices)):
        arguments = jax.device_put(tuple(normal((4, 8), (8, 4))), (P(None, "m"), P("m")))
        ours, theirs = (jax.jit(jax.grad(f))(*arguments) for f in (jaxacts.optimize(loss), loss))
    np.testing.assert_allclose(ours, theirs, atol=1e-5)
