"""What the estimate of cost chooses, and what `explain` says of it. Nothing is compiled."""

import re
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax
from jax.experimental import io_callback

import jaxacts
from inspection import h100
from jaxacts._src.rewrite import candidates
from jaxacts._src.rewrite.graph import trace
from jaxacts._src.rewrite.plan import Plan
from jaxacts._src.rewrite.surroundings import Context, Surroundings
from models import MODELS, Step
from models.costs import program
from models.model import array
from tests.rewrite.programs import assert_same_results, between_products, normal, replacements

TOKENS, WIDTH, HIDDEN = 4096, 256, 1024
ARGUMENTS = array(TOKENS, WIDTH), array(WIDTH, HIDDEN), array(HIDDEN, WIDTH)
HIDDEN_BYTES = 2 * TOKENS * HIDDEN
gelu_block = between_products(jax.nn.gelu)


def kept_bytes(function, *arguments):
    """What JAX hands from the forward pass to the backward pass."""
    kept = jax.tree.leaves(jax.eval_shape(lambda *a: jax.vjp(function, *a)[1], *arguments))
    return sum(each.size * each.dtype.itemsize for each in kept)


def scanned(block, trips=8):
    def function(x, *weights):
        stacked = [jnp.stack([w] * trips) for w in weights]
        return lax.scan(lambda h, w: (h + block(h, *w), None), x, stacked)[0]

    return function


def _dropout(x):
    return jnp.where(jax.random.bernoulli(jax.random.key(0), 0.5, x.shape), 2 * x, 0)


@jax.custom_vjp
def own_matmul(x, w):
    return x @ w


own_matmul.defvjp(lambda x, w: (x @ w, (x, w)), lambda kept, dy: (dy @ kept[1].T, kept[0].T @ dy))


def _ragged(x, w):
    return lax.ragged_dot(x, w[None], jnp.array([len(x)]))


FROM_OUTPUT = ['gelu(x, save="output")']
CHOICES = {
    "between products": (gelu_block, FROM_OUTPUT),
    "between ragged products": (
        lambda x, v, w: _ragged(jax.nn.gelu(_ragged(x, v)), w),
        FROM_OUTPUT,
    ),
    "between rules": (lambda x, v, w: own_matmul(jax.nn.gelu(own_matmul(x, v)), w), FROM_OUTPUT),
    "relu": (between_products(jax.nn.relu), []),
    "tanh, which keeps its output anyway": (between_products(jnp.tanh), []),
    "after a norm": (between_products(lambda x: jax.nn.silu(jax.nn.standardize(x))), []),
    "before dropout": (
        between_products(lambda x: _dropout(jax.nn.gelu(x))),
        ['gelu(x, save="output", implementation="reference")'],
    ),
    "before frozen weights": (lambda x, v, w: jax.nn.silu(x @ v) @ lax.stop_gradient(w), []),
    "in a teacher": (lambda x, v, w: x * lax.stop_gradient(gelu_block(x, v, w)), []),
    "an input that is kept anyway": (between_products(lambda x: (jax.nn.silu(x) @ x.T) @ x), []),
    "under a checkpoint": (scanned(jax.checkpoint(gelu_block)), []),
    "under scan": (scanned(gelu_block), [*FROM_OUTPUT, "checkpoint(body)"]),
    "under a scan that runs again": (
        jax.checkpoint(scanned(gelu_block)),
        [*FROM_OUTPUT, "checkpoint(body)"],
    ),
    "under a scan that a policy sees": (
        jax.checkpoint(scanned(gelu_block), policy=jax.checkpoint_policies.dots_saveable),
        [],
    ),
    "under scan, with a cast": (
        scanned(between_products(lambda x: jax.nn.gelu(x.astype("float32")).astype(x.dtype))),
        ["checkpoint(body)"],
    ),
}


@pytest.mark.usefixtures("defaults")
@pytest.mark.parametrize("name", CHOICES)
def test_the_choice_follows_the_surroundings(name, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    function, expected = CHOICES[name]
    assert replacements(function, *ARGUMENTS) == expected


@pytest.mark.parametrize("name", ["inference", "float32", "packed"])
def test_what_cannot_gain_lowers_to_the_very_same_program(name):
    step = MODELS[name].step()
    assert program(step.optimized()) == program(step)


def test_a_jitted_function_is_rewritten_only_if_it_is_differentiated():
    def loss(weights, x):
        return gelu_block(x, *weights).sum()

    plain, ours = (
        Step(jax.jit(f), (ARGUMENTS[1:], ARGUMENTS[0])) for f in (loss, jaxacts.optimize(loss))
    )
    assert program(ours._replace(is_training=False)) == program(plain._replace(is_training=False))
    assert kept_bytes(ours.loss, *ours.arguments) < 0.4 * kept_bytes(plain.loss, *plain.arguments)


def test_inside_a_checkpoint_of_the_callers_nothing_changes():
    inside = jax.checkpoint(jaxacts.optimize(gelu_block))
    assert (
        "jaxacts_"
        not in h100.lower_on_one(jax.grad(lambda *a: inside(*a).sum()), *ARGUMENTS).as_text()
    )


def test_a_checkpointed_scan_may_lie_in_a_scan_of_no_trips():
    def function(x, *weights):
        body = jax.checkpoint(lambda h, _: (scanned(gelu_block)(h, *weights), None))
        return lax.scan(body, x, length=0)[0]

    assert jax.eval_shape(jaxacts.optimize(function), *ARGUMENTS) == ARGUMENTS[0]


def _accumulated(loss):
    return lambda x, *weights: lax.map(lambda x: jax.grad(loss, (1, 2))(x, *weights), x[None])


def _second_order(loss):
    return jax.grad(lambda *arguments: jax.grad(loss, 2)(*arguments).sum(), 1)


@pytest.mark.parametrize("step, dtype", [(_accumulated, "float32"), (_second_order, "bfloat16")])
def test_the_transformations_around_it_count_in_their_order(step, dtype):
    def loss(*arguments):
        return jnp.square(gelu_block(*arguments)).sum()

    arguments = [array(*each.shape, dtype=dtype) for each in ARGUMENTS]
    assert "jaxacts_" not in h100.lower_on_one(step(jaxacts.optimize(loss)), *arguments).as_text()


LABELS = np.arange(TOKENS)
loss_of = partial(optax.softmax_cross_entropy_with_integer_labels, labels=LABELS)
CONTRASTIVE = {
    "one way": (loss_of, True),
    "both ways": (lambda z: loss_of(z) + loss_of(z.T), False),
    "along both axes": (lambda z: loss_of(z) + loss_of(z, axis=0), False),
    "scaled and transposed": (lambda z: loss_of((z * 3).T), False),
}


@pytest.mark.parametrize("loss, is_replaced", CONTRASTIVE.values(), ids=CONTRASTIVE)
def test_a_loss_stays_where_xla_fuses_it_with_its_neighbours(loss, is_replaced):
    assert bool(replacements(lambda x: loss(x @ x.T), ARGUMENTS[0])) == is_replaced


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
    assert place.file == __file__
    np.testing.assert_allclose(place.frees, kept_bytes(function, *ARGUMENTS) - ours, rtol=0.15)
    x, v, w = normal((8, 8), (8, 16), (16, 8), dtype="bfloat16")
    assert_same_results(scanned(policy(block), 2), x, v / 8, w / 8, tolerance=2e-2)


def _attention(x, v, w):
    scores = jnp.tanh(x @ v).astype("float32")
    p = jax.nn.softmax(scores, where=np.arange(scores.shape[-1]) > 0).astype(x.dtype)
    return _dropout(p) @ w


@pytest.mark.parametrize("devices", [1, 2])
def test_a_loop_stacks_no_float32_softmax(devices):
    function, mesh = scanned(_attention), jax.sharding.AbstractMesh((devices,), ("x",))
    with jax.softmax_custom_jvp(True), jax.sharding.use_abstract_mesh(mesh):
        by_hand = kept_bytes(scanned(with_dots_saved(_attention)), *ARGUMENTS)
        assert kept_bytes(jaxacts.optimize(function), *ARGUMENTS) < 1.01 * by_hand


def test_a_repeated_softmax_has_the_same_derivatives(monkeypatch):
    monkeypatch.setattr(Plan, "_objection", lambda _, o, __: "no" * (not o.candidate.is_repeated))
    function, arguments = scanned(_attention, 2), normal((8, 4), (4, 16), (16, 4))

    def curvature(f):  # The jit hides the second differentiation from `optimize`.
        slope = jax.jit(jax.grad(lambda x: jnp.sin(f(x, *arguments[1:])).sum()))
        return jax.jvp(slope, arguments[:1], arguments[:1])

    with jax.softmax_custom_jvp(True):
        assert replacements(function, *arguments)[0].startswith("softmax(x, where")
        ours, theirs = curvature(jaxacts.optimize(function)), curvature(function)
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


def _printing(x):
    jax.debug.callback(lambda _: None, x[0, 0])
    return x


APART = {
    "a checkpoint": jax.checkpoint(lambda x: x @ (x.T @ x) / len(x)),
    "a checkpoint in a jit": jax.jit(lambda x: jax.checkpoint(lambda x: x @ (x.T @ x))(x) / len(x)),
    "an effect": _printing,
}


@pytest.mark.usefixtures("defaults")
@pytest.mark.parametrize("other", APART.values(), ids=APART)
def test_a_loops_checkpoint_goes_around_what_it_would_change(other):
    def block(x, v, w):
        v, w = v.astype(x.dtype), w.astype(x.dtype)
        return _dropout(jax.nn.gelu(other(jnp.tanh(x)) @ v)) @ w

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
        inner = scanned(between_products(lambda x: _dropout(jax.nn.gelu(x))), trips=3)
        return scanned(lambda *a: jnp.sin(jnp.sin(inner(*a))), trips=2)(x, v, w).sum()

    step = jax.make_jaxpr(jax.grad(jaxacts.optimize(function), (0, 1, 2)))(*ARGUMENTS)
    stacking = r"bf16\[3,4096,1024\][^=\n]*(\n[^=\n]*)?= scan"
    assert len(re.findall(stacking, str(step))) == 1


def test_a_loops_checkpoint_casts_shared_weights_only_once():
    def function(x, v, w):
        def cell(h, _):
            return _dropout(jax.nn.gelu(h @ v.astype(h.dtype))) @ w.astype(h.dtype), None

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
    function = scanned(between_products(lambda x: _dropout(jax.nn.gelu(logged(x)))), trips=2)
    x, v, w = normal((8, 4), (4, 16), (16, 4))
    assert_same_results(function, x, v / 4, w / 4)


def test_explain_admits_that_a_distillation_moves_more_bytes():
    def loss(x, student, teacher):
        return optax.softmax_cross_entropy(x @ student, jax.nn.softmax(x @ teacher))

    (place,) = jaxacts.explain(loss, array(4096, 768), *[array(768, 32_000)] * 2)
    assert place.frees > 0 and place.moves > 0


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
        _dropout,
    ]
    on_one_device = Context((), settings=None, devices=1, is_certain=True, may_run_on_cpu=False)
    for function in functions:
        graph = trace(lambda x, f=function: jax.jvp(f, (x,), (x,)), ((4,), "float32"))
        recomputes = Surroundings(graph, on_one_device).recomputes
        assert [node.name for node in graph.nodes if not recomputes(node)] == []


@pytest.mark.usefixtures("defaults")
def test_a_loops_checkpoint_keeps_its_results_and_repeats_no_matmul():
    function = scanned(between_products(lambda x: _dropout(jax.nn.gelu(x))), trips=2)
    x, v, w = normal((8, 4), (4, 16), (16, 4))
    assert replacements(function, x, v, w) == ["checkpoint(body)"]
    assert_same_results(function, x, v / 4, w / 4)
    ours, theirs = (
        str(jax.make_jaxpr(jax.grad(lambda *a, f=f: f(*a).sum(), (0, 1, 2)))(x, v, w))
        for f in (jaxacts.optimize(function), function)
    )
    assert ours.count("dot_general") == theirs.count("dot_general")


@pytest.mark.parametrize("name", ["under scan", "under scan, with a cast"])
def test_explain_counts_the_bytes_that_a_loop_no_longer_keeps(name):
    function = CHOICES[name][0]
    freed = kept_bytes(function, *ARGUMENTS) - kept_bytes(jaxacts.optimize(function), *ARGUMENTS)
    places = jaxacts.explain(function, *ARGUMENTS)
    np.testing.assert_allclose(sum(place.frees for place in places), freed, rtol=0.1)


def test_explain_says_what_the_output_would_free():
    arguments = [array(*each.shape, dtype="float32") for each in ARGUMENTS]
    (place,) = places = jaxacts.explain(gelu_block, *arguments)
    # The input goes, and one bit for each element comes.
    assert (place.replacement, place.frees) == (None, 0)
    assert place.output_frees == 2 * HIDDEN_BYTES * 31 // 32
    assert 'save="output" would free 15.5 MiB more.' in str(places)
    (place,) = jaxacts.explain(jaxacts.optimize(gelu_block, save="output"), *arguments)
    assert (place.frees, place.output_frees) == (2 * HIDDEN_BYTES * 31 // 32, 0)


def test_the_table_fits_120_columns_and_has_a_total():
    step = MODELS["llama"].step()
    places = jaxacts.explain(step.loss, *step.arguments)
    long = places[0]._replace(file="a_long_name_" * 9, found="x" * 99, frees=-(2**45), moves=2**45)
    for table in (places, type(places)([long] * 1000)):
        assert max(map(len, str(table).splitlines())) <= 120
    table = type(places)([places[0]._replace(frees=2**29), places[-1]._replace(frees=2**30)])
    assert str(table).splitlines()[-1].split()[:3] == ["Total", "1.5", "GiB"]
    assert "It adds matmuls of 537 GFLOP." in str(places)


def test_the_recipe_for_a_pattern(monkeypatch):
    monkeypatch.setitem(candidates.PATTERNS, "sin", [])
    page = (Path(__file__).parents[2] / "CONTRIBUTING.md").read_text(encoding="utf-8")
    section = page.split("## Adding a pattern")[1]
    exec(re.search(r"```py\n(.*?)```", section, re.DOTALL)[1], {})

    def snake(x):
        return x + jnp.sin(x) ** 2

    function = scanned(between_products(snake))
    with monkeypatch.context() as patch:  # The loop's own checkpoint would do as well.
        patch.setattr(Plan, "_plans", Plan.plain_plans)
        (place,) = jaxacts.explain(function, *ARGUMENTS)
        assert (place.found, place.replacement) == ("snake", 'snake(x, implementation="reference")')
        assert kept_bytes(jaxacts.optimize(function), *ARGUMENTS) < kept_bytes(function, *ARGUMENTS)
        x, v, w = normal((8, 4), (4, 16), (16, 4))
        assert_same_results(scanned(between_products(snake), 2), x, v / 4, w / 4)
