"""Functions of one (rows, 8k) array, each beside the same mathematics in jax.nn or optax."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

import jaxacts


class Twins(NamedTuple):
    ours: Callable
    theirs: Callable

    def on(self, implementation):
        return partial(self.ours, implementation=implementation)


def vector(x):
    """A bias or slope that depends on x, so that its derivatives and its batching are checked."""
    return jnp.cos(x.reshape(-1, x.shape[-1])[0]) / 2


def twice(y):
    return jnp.concatenate([y, y], -1)


def swiglu(x):
    gate, up = jnp.split(x, 2, -1)
    return jax.nn.silu(gate) * up


def clamped_swiglu(gate, up, limit=7, alpha=1.702, offset=1):
    gate = jnp.minimum(gate, limit)
    return gate * jax.nn.sigmoid(alpha * gate) * (jnp.clip(up, -limit, limit) + offset)


def where(x):
    return jnp.arange(x.shape[-1]) % 3 != 1


def cross_entropy(function, x, **settings):
    labels = jnp.arange(x.size // x.shape[-1]).reshape(x.shape[:-1]) % x.shape[-1]
    return x * function(x, labels, **settings)[..., None]


# Each maps an array to one of the same shape. Together they take every path through the wiring.
TWINS = {
    "mish": Twins(jaxacts.mish, jax.nn.mish),
    "sigmoid": Twins(jaxacts.sigmoid, jax.nn.sigmoid),
    "gelu-mask": Twins(partial(jaxacts.gelu, save="output"), jax.nn.gelu),
    "bias": Twins(
        lambda x, **k: jaxacts.silu(x, bias=vector(x), **k), lambda x: jax.nn.silu(x + vector(x))
    ),
    "bias-mask": Twins(
        lambda x, **k: jaxacts.gelu(x, bias=vector(x), save="output", **k),
        lambda x: jax.nn.gelu(x + vector(x)),
    ),
    "geglu": Twins(
        lambda x, **k: jaxacts.geglu(x, jnp.cos(x), **k), lambda x: jax.nn.gelu(x) * jnp.cos(x)
    ),
    "packed-bias": Twins(
        lambda x, **k: twice(jaxacts.swiglu(x, bias=vector(x), **k)),
        lambda x: twice(swiglu(x + vector(x))),
    ),
    "pair-from-output": Twins(
        lambda x, **k: jaxacts.swiglu(
            x, jnp.cos(x), bias=(vector(x), -vector(x)), save="output", **k
        ),
        lambda x: jax.nn.silu(x + vector(x)) * (jnp.cos(x) - vector(x)),
    ),
    "clamped-from-output": Twins(
        lambda x, **k: twice(jaxacts.clamped_swiglu(x, limit=1.5, save="output", **k)),
        lambda x: twice(clamped_swiglu(*jnp.split(x, 2, -1), limit=1.5)),
    ),
    "glu": Twins(lambda x, **k: twice(jaxacts.glu(x, **k)), lambda x: twice(jax.nn.glu(x))),
    "composed-gate": Twins(
        lambda x, **k: jaxacts.gated(x, jnp.cos(x), "elu", **k),
        lambda x: jax.nn.elu(x) * jnp.cos(x),
    ),
    "prelu": Twins(
        lambda x, **k: jaxacts.prelu(x, vector(x), **k), lambda x: jax.nn.leaky_relu(x, vector(x))
    ),
    "softmax": Twins(
        lambda x, **k: jaxacts.softmax(x, -1, where(x), **k),
        lambda x: jax.nn.softmax(x, -1, where(x)),
    ),
    "log_softmax": Twins(jaxacts.log_softmax, jax.nn.log_softmax),
    "cross_entropy": Twins(
        partial(cross_entropy, jaxacts.softmax_cross_entropy_with_integer_labels),
        partial(cross_entropy, optax.softmax_cross_entropy_with_integer_labels),
    ),
}
