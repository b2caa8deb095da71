"""What `optimize` finds, what it takes into a call, and what it leaves."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxacts
from jaxacts._src.rewrite import rules
from tests.rewrite.programs import (
    MATCHES,
    NEAR_MISSES,
    assert_same_results,
    between_products,
    normal,
    replacements,
)

SHAPES = (3, 4), (4, 8), (8, 2)
DTYPES = "bfloat16", "float32"
integer_loss = optax.softmax_cross_entropy_with_integer_labels


@pytest.mark.parametrize("name", MATCHES)
def test_a_spelling_is_found(name):
    activation, call = MATCHES[name]
    function = between_products(activation)
    for dtype in DTYPES:
        (found,) = replacements(function, *normal(*SHAPES, dtype=dtype))
        assert found.startswith(call)


@pytest.mark.slow
def test_every_spelling_keeps_its_results():
    def function(*arguments):
        return jnp.stack([between_products(f)(*arguments) for f, _ in MATCHES.values()])

    assert_same_results(function, *normal(*SHAPES), tolerance=5e-6)


def test_log1mexp_and_float64():
    with jax.enable_x64():
        x, first, second = map(abs, normal(*SHAPES, dtype="float64"))
        for activation in (jax.nn.log1mexp, jax.nn.gelu, MATCHES["erf-gelu"][0]):
            assert len(replacements(between_products(activation), x, first, second)) == 1
            assert_same_results(between_products(activation), x, first, second, tolerance=1e-13)


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_stays(name):
    for dtype in DTYPES:
        assert not replacements(between_products(NEAR_MISSES[name]), *normal(*SHAPES, dtype=dtype))


def _halves(combine, split=lambda h: jnp.split(h, 2, -1)):
    return lambda x, w, b: combine(*split(x @ w + b))


GATED = {
    "two arrays": (lambda x, w, b: jax.nn.silu(x @ w) * (x @ (2 * w)), "gated(x, up, act"),
    "up first": (lambda x, w, b: (x @ w) * jax.nn.gelu(x @ -w, False), "gated(x, up, act"),
    "two biases": (
        lambda x, w, b: jax.nn.relu(x @ w + b) * (x @ -w + 2 * b),
        "gated(x, up, bias, up_bias, act",
    ),
    "split": (_halves(lambda g, u: jax.nn.silu(g) * u), "gated(x, bias, act"),
    "sliced": (
        _halves(lambda g, u: u * jax.nn.gelu(g), lambda h: (h[:, :4], h[:, 4:])),
        "gated(x, bias, act",
    ),
    "gate second": (_halves(lambda u, g: u * jax.nn.gelu(g)), "gated(x, up, act"),
    "split rows": (
        lambda x, w, b: (lambda g, u: jax.nn.silu(g) * u)(*jnp.split(w.T @ x.T, 2, 0)),
        "gated(x, up, act",
    ),
    "glu": (lambda x, w, b: jax.nn.glu(x @ w), "glu(x"),
    "bias": (lambda x, w, b: jax.nn.mish(b + x @ w), "mish(x, bias"),
    "bias of rows": (lambda x, w, b: jax.nn.gelu(w.T @ x.T + b[:, None]), "gelu(x, impl"),
    "mapped bias": (
        lambda x, w, b: jax.vmap(lambda row: jax.nn.gelu(w.T @ row + b))(x),
        "gelu(x, bias",
    ),
    "broadcast up": (lambda x, w, b: jax.nn.silu(x @ w) * b, "silu(x, impl"),
}


@pytest.mark.parametrize("name", GATED)
def test_a_gate_and_a_bias_are_taken_in(name):
    (function, call), arguments = GATED[name], normal((3, 4), (4, 8), (8,))
    (found,) = replacements(function, *arguments)
    assert found.startswith(call)
    assert_same_results(function, *arguments)


def _dropout(x):
    return jnp.where(jax.random.bernoulli(jax.random.key(0), 0.5, x.shape), 2 * x, 0)


CHOICES = {
    "between products": (jax.nn.gelu, ['gelu(x, save="output")']),
    "relu": (jax.nn.relu, []),
    "after a norm": (lambda x: jax.nn.silu(jax.nn.standardize(x)), []),
    "before dropout": (
        lambda x: _dropout(jax.nn.gelu(x)),
        ['gelu(x, implementation="reference")'],
    ),
    "input kept anyway": (lambda x: (jax.nn.gelu(x) @ x.T) @ x, ["gelu(x)"]),
    "masked softmax": (
        lambda x: jax.nn.softmax(jnp.where(jnp.tri(3, 8, dtype=bool), x, -1e4)),
        ['softmax(x, axis=1, save="output", implementation="reference")'],
    ),
    "softmax with where": (
        lambda x: jax.nn.softmax(x, where=jnp.tri(3, 8, dtype=bool)),
        ['softmax(x, where, axis=1, save="output", implementation="reference")'],
    ),
    "a row that is masked entirely": (
        lambda x: jax.nn.softmax(x, where=jnp.arange(3)[:, None] > 0) + x,
        ['softmax(x, where, axis=1, implementation="reference")'],
    ),
    "softmax between casts": (
        lambda x: jax.nn.softmax(x.astype("float32")).astype(x.dtype),
        ['softmax(x, axis=1, save="output")'],
    ),
}


@pytest.mark.parametrize("name", CHOICES)
def test_the_choice_follows_the_neighbours(name):
    function, expected = between_products(CHOICES[name][0]), CHOICES[name][1]
    assert replacements(function, *normal(*SHAPES, dtype="bfloat16")) == expected
    assert_same_results(function, *normal(*SHAPES))


def test_the_call_follows_the_layout_of_a_convolution_or_an_einsum():
    def convolution(x, w, b):
        return jax.nn.silu(jax.lax.conv(x, w, (1, 1), "SAME") + b[:, None, None])

    def experts(x, w):
        return jax.nn.softmax(jnp.einsum("gecd,edf->gecf", x, w), 1)

    for function, shapes, order in [
        (convolution, [(2, 3, 4, 4), (4, 3, 1, 1), (4,)], "(0, 2, 3, 1)"),
        (experts, [(2, 2, 2, 4), (2, 4, 2)], "(1, 0, 2, 3)"),
    ]:
        (place,) = jaxacts.explain(function, *normal(*shapes))
        assert order in place.reason
        assert_same_results(function, *normal(*shapes))


@pytest.fixture
def large_logits(monkeypatch):
    monkeypatch.setattr(rules, "LARGE_LOGITS", 0)


LABELS = np.array([[0, 7, -1], [-8, 3, 5]], np.int32)
HEADS = {
    "plain": lambda x, w, b, y: integer_loss(x @ w, y),
    "cast and bias": lambda x, w, b, y: integer_loss((x @ w + b).astype("float32"), y),
    "tied": lambda x, w, b, y: integer_loss(jnp.einsum("btd,vd->btv", x, w.T), y),
    "shifted": lambda x, w, b, y: integer_loss((x @ w)[:, :-1].reshape(-1, 8), y[:, 1:].ravel()),
    "mapped": lambda x, w, b, y: jax.vmap(lambda x, y: integer_loss(w.T @ x + b, y))(x[0], y[0]),
}


@pytest.mark.parametrize("name", HEADS)
def test_large_logits_take_their_matmul_into_the_loss(name, request):
    arguments = *normal((2, 3, 4), (4, 8), (8,)), LABELS
    (small,) = replacements(HEADS[name], *arguments)
    assert small.startswith("softmax_cross_entropy_with_integer_labels(")
    request.getfixturevalue("large_logits")
    (large,) = replacements(HEADS[name], *arguments)
    assert large.startswith("linear_softmax_cross_entropy(")
    assert_same_results(HEADS[name], *arguments)


@pytest.mark.usefixtures("large_logits")
def test_logits_with_another_use_or_a_wider_dtype_keep_their_matmul():
    def with_accuracy(x, w, y):
        return integer_loss(logits := x @ w, y), logits.argmax(-1)

    def wide(x, w, y):
        return integer_loss(jnp.matmul(x, w, preferred_element_type="float32"), y)

    for function in (with_accuracy, wide):
        (found,) = replacements(function, *normal((2, 3, 4), (4, 8), dtype="bfloat16"), LABELS)
        assert found.startswith("softmax_cross_entropy_with_integer_labels(")


@pytest.mark.parametrize(("is_linear", "dtype"), [(False, "int8"), (True, "int32")])
def test_every_label_means_what_it_means_to_optax(is_linear, dtype, request):
    if is_linear:
        request.getfixturevalue("large_logits")
    labels = np.array([[-1, -8, -9], [8, -100, 7]]).astype(dtype)
    arguments = *normal((2, 3, 4), (4, 8), (8,)), labels
    assert replacements(HEADS["plain"], *arguments)
    assert_same_results(HEADS["plain"], *arguments)


@pytest.mark.parametrize(("dtype", "axis"), [("bfloat16", -1), ("float32", 0)])
def test_the_losses_along_any_axis(dtype, axis):
    logits, targets = normal((4, 4), (4, 4), dtype=dtype)
    for loss, labels in [(optax.softmax_cross_entropy, targets), (integer_loss, jnp.arange(4))]:

        def function(logits, labels, loss=loss):
            return loss(logits, labels, axis=axis)

        (found,) = replacements(function, logits, labels)
        assert found.startswith(f"{loss.__name__}(")
        assert_same_results(function, logits, labels, tolerance=0.03 if "16" in dtype else 2e-5)
