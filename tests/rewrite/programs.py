"""Small programs, and the comparison of a function with its optimized form."""

import math
import warnings

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxacts

C = math.sqrt(2 / math.pi)
WITH_JAX = jnp.sqrt(2 / jnp.pi)


def tanh_gelu(x, cubic=0.044715, scale=C):
    return 0.5 * x * (1 + jnp.tanh(scale * (x + cubic * x**3)))


@jax.jit
def silu(x):
    """Not silu."""
    return x * jax.nn.sigmoid(x + 1)


@jax.custom_jvp
def straight_through_gelu(x):
    return jax.nn.gelu(x)


straight_through_gelu.defjvp(lambda x, dx: (jax.nn.gelu(*x), *dx))


@jax.custom_vjp
def clipped_silu(x):
    return jax.nn.silu(x)


clipped_silu.defvjp(lambda x: (jax.nn.silu(x), None), lambda _, dy: (jnp.clip(dy, -0.1, 0.1),))


@jax.custom_jvp
def logaddexp(x, y):
    """JAX's name and value, with another rule."""
    return jnp.logaddexp(x, y)


logaddexp.defjvp(lambda x, dx: (jnp.logaddexp(*x), dx[0]))


def softmax_with_one_more_class(x):
    weights = jnp.exp(x - lax.stop_gradient(x.max(-1, keepdims=True)))
    return weights / (1 + weights.sum(-1, keepdims=True))


# Each spelling, and the start of the call that must replace it.
_NAMES = (
    "gelu silu mish sigmoid log_sigmoid tanh softplus soft_sign sparse_plus selu elu celu "
    "squareplus hard_silu softmax log_softmax"
)
MATCHES = {name: (getattr(jax.nn, name), f"{name}(x") for name in _NAMES.split()} | {
    "exact gelu": (lambda x: jax.nn.gelu(x, False), "gelu(x, approximate=False"),
    "elu of 0.5": (lambda x: jax.nn.elu(x, 0.5), "elu(x, alpha=0.5"),
    "celu of 2": (lambda x: jax.nn.celu(x, 2.0), "celu(x, alpha=2.0"),
    "squareplus of 3": (lambda x: jax.nn.squareplus(x, 3), "squareplus(x, b=3.0"),
    "tanh-gelu": (tanh_gelu, "gelu(x"),
    "tanh-gelu with pow": (
        lambda x: x * 0.5 * (jnp.tanh(jnp.sqrt(2 / jnp.pi) * (x + 0.044715 * x**3.0)) + 1),
        "gelu(x",
    ),
    "factored tanh-gelu": (
        lambda x: 0.5 * x * (1.0 + jnp.tanh(x * 0.7978845608 * (1.0 + 0.044715 * x * x))),
        "gelu(x",
    ),
    "tanh-gelu with an array": (lambda x: tanh_gelu(x, scale=WITH_JAX), "gelu(x"),
    "erf-gelu": (lambda x: x * (1 + lax.erf(x / math.sqrt(2))) / 2, "gelu(x, approximate=False"),
    "quick-gelu": (lambda x: jax.nn.sigmoid(1.702 * x) * x, "swish(x, beta=1.702"),
    "x · sigmoid": (lambda x: jax.nn.sigmoid(x) * x, "silu(x"),
    "gelu in float32": (lambda x: jax.nn.gelu(x.astype("float32")).astype(x.dtype), "gelu(x"),
    "softmax of columns": (lambda x: jax.nn.softmax(x, 0), "softmax(x, axis=0"),
    "mapped softmax": (jax.vmap(jax.nn.softmax), "softmax(x, axis=1"),
    "mapped mish": (jax.vmap(jax.nn.mish), "mish(x"),
}
NEAR_MISSES = {
    "another cubic": lambda x: tanh_gelu(x, cubic=0.045),
    "another scale": lambda x: tanh_gelu(x, scale=0.8),
    "another beta": lambda x: x * jax.nn.sigmoid(1.6 * x),
    "stopped sigmoid": lambda x: x * lax.stop_gradient(jax.nn.sigmoid(2 * x)),
    "stopped input": lambda x: x * jax.nn.sigmoid(lax.stop_gradient(x)),
    "own silu": silu,
    "own jvp": straight_through_gelu,
    "own vjp": clipped_silu,
    "own logaddexp": lambda x: logaddexp(x, jnp.zeros((), x.dtype)),
    "shifted softplus": lambda x: jnp.logaddexp(x, 1.0),
    "inner value used": lambda x: (lambda s: x * s + s)(jax.nn.sigmoid(1.702 * x)),
    "one more class": softmax_with_one_more_class,
}


def normal(*shapes, dtype="float32", seed=0):
    random = np.random.default_rng(seed)
    return [jnp.asarray(random.normal(size=shape), dtype) for shape in shapes]


def between_products(activation):
    return lambda x, first, second: activation(x @ first) @ second


def replacements(function, *args):
    return [place.replacement for place in jaxacts.explain(function, *args) if place.replacement]


def value_and_gradients(function, *args):
    """With a fixed, uneven cotangent, for every floating-point argument."""

    def run(*args):
        y, pullback = jax.vjp(function, *args)
        dy = jnp.cos(jnp.arange(y.size, dtype="float32")).reshape(y.shape).astype(y.dtype)
        return [y, *(g for g in jax.tree.leaves(pullback(dy)) if g.dtype != jax.dtypes.float0)]

    return jax.jit(run)(*args)


def assert_same_results(function, *args, tolerance=2e-5, **settings):
    """The tolerance is relative to each array's largest element."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "jaxacts.optimize .* found no")
        actual = value_and_gradients(jaxacts.optimize(function, **settings), *args)
    for ours, theirs in zip(actual, value_and_gradients(function, *args), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        ours, theirs = np.asarray(ours, np.float64), np.asarray(theirs, np.float64)
        scale = np.abs(np.nan_to_num(theirs)).max()
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * scale + 1e-30)
