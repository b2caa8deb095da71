"""`optimize` reads a head however it is spelled. Tiny logits count as large here."""

import itertools
import re
from functools import partial

import hypothesis
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import strategies
from jax import P, lax

import jaxacts
from jaxacts._src.loss import chunks
from jaxacts._src.rewrite import graph
from tests.rewrite import heads
from tests.rewrite.heads import (
    CLASSES,
    DISTILLATIONS,
    EXTRAS,
    LABELS,
    LOSSES,
    MATMULS,
    NEAR_MISSES,
    STEPS,
    arguments,
    assert_taken_and_the_same,
    composed,
    is_taken,
    places,
)
from tests.rewrite.programs import assert_same_results
from tests.support.tools import assert_close

pytestmark = pytest.mark.usefixtures("only_heads_at_any_size")


@pytest.mark.usefixtures("defaults")
def test_every_loss_is_read():
    assert [name for name in LOSSES if not is_taken(composed(loss=name), *arguments())] == []


@pytest.mark.slow
def test_every_piece_gives_the_original_s_values_and_gradients():
    pieces = zip(*map(itertools.cycle, (MATMULS, STEPS)), LOSSES, itertools.cycle(EXTRAS))
    assert_taken_and_the_same(
        {
            ", ".join((matmul, step, *rest)): (composed(matmul, [step], *rest), *arguments())
            for matmul, step, *rest in pieces
        }
    )


@pytest.mark.slow
def test_a_teacher_s_head_comes_from_the_same_pass():
    cases = {name: (heads.distilled(name), *arguments()) for name in DISTILLATIONS}
    assert_taken_and_the_same(cases)
    for function, *args in cases.values():
        assert str(jax.make_jaxpr(jaxacts.optimize(function))(*args)).count("LinearStatistics") == 1


@hypothesis.settings(max_examples=12)
@hypothesis.given(
    strategies.sampled_from(list(MATMULS)),
    strategies.lists(strategies.sampled_from(list(STEPS)), min_size=2, max_size=4, unique=True),
    strategies.sampled_from(list(LOSSES)),
    strategies.sampled_from([*EXTRAS, *EXTRAS, *NEAR_MISSES]),
)
@pytest.mark.slow
def test_heads_composed_at_random(matmul, steps, loss, extra):
    function = composed(matmul, steps, loss, extra)
    hypothesis.assume(is_taken(function, *arguments()) or extra in NEAR_MISSES)
    assert_same_results(function, *arguments(), tolerance=5e-5)


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_stays_and_is_explained(name):
    (place,) = places(composed(extra=name), *arguments())
    assert place.replacement is None
    assert re.match(r"heads.py:\d+ .* the whole logits, 384 B.*linear_softmax_", place.reason)


def test_the_explanation_names_the_line_that_needs_the_logits():
    def head(x, w, *_):
        logits = x @ w
        best = lax.top_k(logits, 2)[0]
        return jax.nn.logsumexp(logits, -1), best

    def returns_them(x, w, *_):
        return jax.nn.logsumexp(logits := x @ w, -1), logits

    def hides_them(x, w, *_):
        return jax.nn.logsumexp(jax.checkpoint(jnp.matmul)(x, w), -1)

    for function, line, cause in [
        (head, 2, "(top_k) needs"),
        (returns_them, 1, "makes a result of"),
        (hides_them, 1, "returns"),
    ]:
        (place,) = places(function, *arguments())
        line += function.__code__.co_firstlineno
        assert f"test_heads.py:{line} {cause} the whole logits" in place.reason


@pytest.mark.slow
def test_labels_that_are_no_class_mean_what_they_meant():
    labels = np.array([[-1, -100, CLASSES], [2**20, -CLASSES, 3]])

    def masked(function):
        return lambda *args: jnp.where(labels > 0, function(*args), 0)

    names = "optax", "one_hot", "optax, smoothed", "mapped indexing", "custom_vjp"
    cases = {name: composed(loss=name) for name in names} | {"masked": masked(composed())}
    cases["excluded"] = composed(steps=["masked classes"], loss="optax, one-hot")
    cases = {name: (function, *arguments(labels=labels)) for name, function in cases.items()}
    assert_taken_and_the_same(cases)


@pytest.mark.slow
def test_classes_that_are_masked_with_infinity():
    admitted = np.arange(CLASSES) < 11

    def padded(x, w, b, scale, labels):
        z = jnp.where(admitted, x @ w, -jnp.inf)
        return optax.softmax_cross_entropy_with_integer_labels(z, labels) + z.argmax(-1)

    def added(x, w, b, scale, labels):
        return LOSSES["take"](x @ w + jnp.where(admitted, 0, -jnp.inf), labels)

    def with_where(x, w, b, scale, labels):
        flags = jnp.asarray(admitted)[None, None]
        z, settings = x @ w, {"where": flags, "softcap": 2.0, "label_smoothing": 0.1}
        return jaxacts.softmax_cross_entropy_with_integer_labels(z, labels, **settings)

    def of_jax_nn(x, w, b, scale, labels):
        return heads.take(jax.nn.log_softmax(x @ w, where=jnp.asarray(admitted)), labels)

    functions = padded, added, with_where, of_jax_nn
    assert_taken_and_the_same({f.__name__: (f, *arguments()) for f in functions})


def test_a_rule_s_own_gradient_is_kept():
    def head(x, w, b, scale, labels):
        targets = optax.smooth_labels(jax.nn.one_hot(labels, CLASSES), scale / 10)
        return sum(heads.with_a_rule(x @ w, targets, scale))

    def true(x, w, b, scale, labels):
        targets = optax.smooth_labels(jax.nn.one_hot(labels, CLASSES), scale / 10)
        return sum(heads.with_a_rule.fun(x @ w, targets, scale))

    assert_taken_and_the_same({"": (head, *arguments())})
    both = jax.jit(lambda *a: [jax.grad(lambda *a, f=f: f(*a).sum(), 3)(*a) for f in (head, true)])
    own, exact = both(*arguments())
    assert abs(own - exact) > 1


def test_in_chunks_and_in_16_bits(implementation, monkeypatch):
    monkeypatch.setattr(chunks, "default_chunk_size", lambda _: 8)
    x, w, b, scale, labels = arguments("bfloat16")
    w, b = np.tile(w, 2)[:, :-5], np.tile(b, 2)[:-5]
    function = composed("bias", ["cast", "cap", "shifted rows"], "optax", "z-loss")
    settings = {"implementation": implementation, "tolerance": 2**-6}
    assert_taken_and_the_same({"": (function, x, w, b, scale, labels)}, **settings)


@pytest.mark.slow
def test_inside_and_across_other_calls(monkeypatch):
    monkeypatch.setattr(graph, "_WIDEST_HIDDEN", CLASSES - 1)

    @jax.jit
    def model(x, w):
        hidden = lax.scan(lambda h, _: (jnp.tanh(h @ w[:, :4]), None), x, length=2)[0]
        return hidden @ w

    def scanned(x, w, b, scale, labels):
        return lax.map(lambda each: LOSSES["optax"](each[0] @ w, each[1]), (x, labels))

    def second_derivative(function):
        return lambda x, *rest: jax.grad(lambda x: jnp.sin(function(x, *rest)).sum())(x)

    cases = {
        "jitted model": lambda x, w, b, scale, labels: LOSSES["optax"](model(x, w), labels),
        "scan": scanned,
        "checkpoint": jax.checkpoint(composed(loss="custom_vjp")),
    }
    assert_taken_and_the_same({name: (f, *arguments()) for name, f in cases.items()})

    function = composed(loss="by hand", extra="entropy")
    x, *rest = arguments()
    ours, theirs = jax.jit(
        lambda x: [
            jax.jvp(lambda x, f=f: second_derivative(f)(x, *rest), (x,), (x,))[1]
            for f in (jaxacts.optimize(function), function)
        ]
    )(x)
    assert_close(ours, theirs)


@pytest.mark.sharding
@pytest.mark.parametrize("kind", ["Auto", "Explicit", "shard_map"])
@pytest.mark.slow
def test_with_the_rows_and_the_classes_split(kind):
    def head(x, w, labels):
        z = x @ w
        if kind == "Auto":
            z = lax.with_sharding_constraint(z, P("data", None, "model"))
        if kind != "shard_map":
            return LOSSES["one_hot"](z[:, :-1], labels[:, 1:]) + heads.entropy(z)[:, 1:]
        peak = lax.pmax(lax.stop_gradient(z.max(-1)), "model")
        total = lax.psum(jnp.exp(z - peak[..., None]).sum(-1), "model")
        own = heads.one_hot(z, labels - lax.axis_index("model") * z.shape[-1])
        return jnp.log(total) + peak - lax.psum((z * own).sum(-1), "model")

    specs = P("data"), P(None, "model"), P("data")
    function = (
        head if kind != "shard_map" else jax.shard_map(head, in_specs=specs, out_specs=P("data"))
    )
    axis_type = getattr(jax.sharding.AxisType, kind, jax.sharding.AxisType.Auto)
    mesh = jax.make_mesh(
        (2, 2), ("data", "model"), (axis_type,) * 2, devices=jax.devices("cpu")[:4]
    )
    x, w, _, _, labels = arguments()
    with jax.set_mesh(mesh):
        sharded = jax.device_put((x, w, labels), specs)
        assert is_taken(function, *sharded)
        assert_same_results(lambda *args: jnp.sin(function(*args)).sum(), *sharded)


@pytest.mark.slow
def test_no_nan_is_made_and_thrown_away():
    function = partial(composed(loss="optax"), labels=LABELS, scale=1, b=0)
    with jax.debug_nans(), jax.disable_jit():
        assert np.isfinite(jaxacts.optimize(function)(*arguments()[:2])).all()


@pytest.mark.sharding
@pytest.mark.parametrize(
    ("classes", "features", "spec", "expected"),
    [
        (32_000, 1024, P("all", None), False),  # Each device has only 62 MiB of logits.
        (128_256, 4096, P("all", None), True),
        (128_256, 4096, P(None, "all"), False),  # Each would hold x's whole gradient in float32.
        (262_144, 1024, P(None, "all"), True),
    ],
)
@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_a_head_is_judged_by_one_devices_part(kind, classes, features, spec, expected, monkeypatch):
    monkeypatch.undo()
    place = lax.with_sharding_constraint if kind == "Auto" else lambda logits, _: logits
    mesh = jax.sharding.AbstractMesh((8,), ("all",), (getattr(jax.sharding.AxisType, kind),))
    x, w = (
        jax.ShapeDtypeStruct(shape, "bfloat16", sharding=jax.NamedSharding(mesh, own))
        for shape, own in [((8192, features), P(spec[0])), ((features, classes), P(None, spec[1]))]
    )
    with jax.sharding.use_abstract_mesh(mesh):
        assert is_taken(lambda x, w: jax.nn.logsumexp(place(x @ w, spec), -1), x, w) == expected
