"""Random programs of matching and nearly matching pieces give the same results when optimized."""

import random

import jax
import jax.numpy as jnp
import optax
import pytest
from jax import lax

from jaxacts._src.rewrite import rules
from tests.rewrite.programs import MATCHES, NEAR_MISSES, assert_same_results, normal, replacements

ROWS, WIDTH = 4, 6
MATCHING = [function for function, _ in MATCHES.values()] + [jax.nn.relu]
NEARLY_MATCHING = list(NEAR_MISSES.values())

# What turns the hidden state into an activation's input.
BEFORE = [
    lambda h, w, b: h @ w,
    lambda h, w, b: h @ w + b,
    lambda h, w, b: b + (w @ h.T).T,
    lambda h, w, b: h @ w + b[:ROWS, None],
    lambda h, w, b: h @ w - b,
    lambda h, w, b: h @ w + lax.stop_gradient(b),
    lambda h, w, b: jax.nn.standardize(h),
]


def _halves(f, x, other, first, second):
    both = jnp.concatenate([x, other], -1) @ jnp.eye(2 * WIDTH)
    return f(both[:, first]) * both[:, second]


LOW, HIGH, MIDDLE = slice(WIDTH), slice(WIDTH, None), slice(1, WIDTH + 1)
# How the activation f is used on its input and on another product.
AROUND = [
    lambda f, x, other: f(x),
    lambda f, x, other: f(x) + x,
    lambda f, x, other: f(x) * x,
    lambda f, x, other: f(x) * other,
    lambda f, x, other: other * f(x) + other,
    lambda f, x, other: f(x) * f(other),
    lambda f, x, other: (lambda y: y * other + y)(f(x)),
    lambda f, x, other: _halves(f, x, other, LOW, HIGH),
    lambda f, x, other: _halves(f, x, other, HIGH, LOW),
    lambda f, x, other: _halves(f, x, other, LOW, MIDDLE),
    lambda f, x, other: _halves(f, x, other, LOW, LOW),
    lambda f, x, other: jnp.where(jax.random.bernoulli(jax.random.key(1), 0.7, x.shape), f(x), 0),
]
WRAPPERS = [
    lambda f: f,
    lambda f: f,
    jax.jit,
    jax.checkpoint,
    lambda f: lambda h, *rest: lax.scan(lambda h, _: (f(h, *rest), None), h, length=2)[0],
    lambda f: lambda h, *rest: lax.cond(h[0, 0] < 9, f, lambda h, *_: h, h, *rest),
]
LABELS = jnp.array([0, 5, -2, 3])
ENDINGS = [
    lambda logits: logits,
    lambda logits: optax.softmax_cross_entropy_with_integer_labels(logits, LABELS),
    lambda logits: optax.softmax_cross_entropy_with_integer_labels(logits, LABELS) + logits[:, 0],
    lambda logits: optax.softmax_cross_entropy(logits, jax.nn.softmax(logits[::-1])),
    lambda logits: jax.nn.logsumexp(logits, -1) - logits[jnp.arange(ROWS), LABELS[::-1]],
    lambda logits: -(jax.nn.log_softmax(logits) * logits).sum(0),
]


def _block(choose):
    before, around = choose(BEFORE), choose(AROUND)
    activation = choose([lambda f: f, jax.jit])(choose(choose([MATCHING] * 2 + [NEARLY_MATCHING])))

    def block(h, w, b):
        return around(activation, before(h, w, b), h @ w.T) @ w / 4 + h

    return choose(WRAPPERS)(block)


def random_program(seed):
    choose = random.Random(seed).choice
    blocks, ending = [_block(choose) for _ in range(2)], choose(ENDINGS)

    def program(h, w, b):
        for block in blocks:
            h = block(h, w, b)
        return ending(h @ w + b)

    return program


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
def test_values_and_gradients_agree(seed, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(rules, "LARGE_LOGITS", 0)
    h, w, b = normal((ROWS, WIDTH), (WIDTH, WIDTH), (WIDTH,), seed=seed)
    assert_same_results(random_program(seed), h, w / 3, b, tolerance=1e-4)


def test_most_of_the_programs_are_rewritten():
    arguments = normal((ROWS, WIDTH), (WIDTH, WIDTH), (WIDTH,))
    assert sum(bool(replacements(random_program(seed), *arguments)) for seed in range(10)) > 5
