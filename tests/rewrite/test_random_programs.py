"""Random programs of matching and nearly matching pieces give the same results when optimized.

Every axis has the same length, so that an operand that is lined up wrongly still fits.
"""

import random

import jax
import jax.numpy as jnp
import optax
import pytest
from jax import P, lax

from tests.rewrite.programs import MATCHES, NEAR_MISSES, assert_same_results, normal, replacements

N = 4
MATCHING = [function for function, _ in MATCHES.values()] + [jax.nn.relu]
NEARLY_MATCHING = list(NEAR_MISSES.values())

# What turns the hidden state into an activation's input.
BEFORE = [
    lambda h, w, b: h @ w,
    lambda h, w, b: h @ w + b,
    lambda h, w, b: b + (w @ h.T).T,
    lambda h, w, b: h @ w + b[:, None],
    lambda h, w, b: h @ w + lax.stop_gradient(b),
    lambda h, w, b: jax.nn.standardize(h),
]


def _halves(f, x, other, first, second):
    both = jnp.concatenate([x, other], -1) @ jnp.eye(2 * N)
    return f(both[:, first]) * both[:, second]


def _masked(function, flags):
    return lambda f, x, other, b: function(x, where=flags(b > jnp.median(b)))


def _exp_of_log_softmax(x, where):
    return jnp.exp(jax.nn.log_softmax(x, where=where))


LOW, HIGH, MIDDLE = slice(N), slice(N, None), slice(1, N + 1)
# How the activation f is used on its input, on another product and on a vector.
AROUND = [
    lambda f, x, other, b: f(x),
    lambda f, x, other, b: f(x) * x,
    lambda f, x, other, b: f(x) * other,
    lambda f, x, other, b: other * f(x) + other,
    lambda f, x, other, b: f(x) * f(other),
    lambda f, x, other, b: (lambda y: y * other + y)(f(x)),
    lambda f, x, other, b: _halves(f, x, other, LOW, HIGH),
    lambda f, x, other, b: _halves(f, x, other, HIGH, LOW),
    lambda f, x, other, b: _halves(f, x, other, LOW, MIDDLE),
    lambda f, x, other, b: jnp.where(
        jax.random.bernoulli(jax.random.key(1), 0.7, x.shape), f(x), 0
    ),
    lambda f, x, other, b: x * jax.nn.softplus(b @ jnp.eye(N)),
    lambda f, x, other, b: x @ jnp.tanh(jnp.outer(b, b) @ jnp.eye(N)),
    _masked(jax.nn.softmax, lambda flags: flags),
    _masked(jax.nn.softmax, lambda flags: flags[None]),
    _masked(_exp_of_log_softmax, lambda flags: flags),
    _masked(jax.nn.softmax, lambda flags: flags[:, None] | flags),
]


def _mapped(block, choose):
    """Each operand gets a new axis in any place, or none, and each member other numbers."""
    anywhere = [choose([0, 1, -1]), choose([None, 0, -1]), choose([None, 0, 1])]
    axes = choose([[0, None, 0], anywhere])
    place = choose([0, 0, 1])

    def widened(array, axis):
        members = [jnp.roll(array, shift, -1) for shift in range(N)]
        return array if axis is None else jnp.stack(members, axis)

    def mapped(*operands):
        y = jax.vmap(block, axes, place)(*map(widened, operands, axes))
        return jnp.tensordot(jnp.arange(1.0, N + 1) / 8, y, (0, place))

    return mapped


def _on_devices(block, choose):
    """Each operand either varies across the devices, or is the same on all."""
    varies = [True, choose([False, True]), choose([False, False, False, True])]
    mesh = jax.make_mesh((2,), ("i",), (jax.sharding.AxisType.Auto,))

    def body(*blocks):
        return lax.pmean(
            block(*(b[0] if v else b for b, v in zip(blocks, varies, strict=True))), "i"
        )

    def mapped(*operands):
        stacked = (
            jnp.stack([a, a[::-1]]) if v else a for a, v in zip(operands, varies, strict=True)
        )
        specs = tuple(P("i") if v else P() for v in varies)
        return jax.shard_map(body, mesh=mesh, in_specs=specs, out_specs=P())(*stacked)

    return mapped


WRAPPERS = [
    _mapped,
    lambda f, _: f,
    lambda f, _: jax.jit(f),
    lambda f, _: jax.checkpoint(f),
    lambda f, _: lambda h, *rest: lax.scan(lambda h, _: (f(h, *rest), None), h, length=2)[0],
    lambda f, _: lambda h, *rest: lax.cond(h[0, 0] < 9, f, lambda h, *_: h, h, *rest),
]
ENDINGS = [
    lambda logits, labels: logits,
    optax.softmax_cross_entropy_with_integer_labels,
    jax.vmap(optax.softmax_cross_entropy_with_integer_labels, (1, 0)),
    lambda logits, _: optax.softmax_cross_entropy(logits, jax.nn.softmax(logits[::-1])),
    lambda logits, labels: jax.nn.logsumexp(logits, -1) - logits[jnp.arange(N), labels[::-1]],
    lambda logits, _: -(jax.nn.log_softmax(logits) * logits).sum(0),
]


def _block(choose, around, wrappers):
    before = choose(BEFORE)
    activation = choose([lambda f: f, jax.jit])(choose(choose([MATCHING] * 3 + [NEARLY_MATCHING])))

    def block(h, w, b):
        return around(activation, before(h, w, b), h @ w.T, b) @ w / 4 + h

    for wrap in wrappers:
        block = wrap(block, choose)
    return block


def random_program(seed):
    """Over the seeds, each use of an activation comes under vmap and inside shard_map."""
    choose = random.Random(seed).choice
    blocks = [
        _block(choose, AROUND[seed % len(AROUND)], [_mapped, choose(WRAPPERS)]),
        _block(choose, AROUND[-seed % len(AROUND)], [choose(WRAPPERS), _on_devices]),
    ]
    ending = choose(ENDINGS)

    def program(h, w, b):
        for block in blocks:
            h = block(h, w, b)
        return ending(h @ w + b, jnp.array([0, 1, -2, 3]))

    return program


SEEDS = range(len(AROUND))


@pytest.mark.slow
@pytest.mark.usefixtures("whatever_the_cost")
@pytest.mark.parametrize("seed", SEEDS)
def test_values_gradients_and_types_agree(seed):
    h, w, b = normal((N, N), (N, N), (N,), seed=seed)
    settings = {"implementation": "cpu"} if seed % 2 else {}
    assert_same_results(random_program(seed), h, w / 3, b, tolerance=1e-4, **settings)


@pytest.mark.usefixtures("whatever_the_cost")
def test_most_of_the_programs_are_rewritten():
    arguments = normal((N, N), (N, N), (N,))
    assert sum(bool(replacements(random_program(seed), *arguments)) for seed in SEEDS[:8]) > 6
