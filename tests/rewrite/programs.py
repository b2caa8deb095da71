"""Small programs, and the comparison of a function with its optimized form."""

import math
import warnings

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxacts
from models.model import array

TOKENS, WIDTH, HIDDEN = 4096, 256, 1024
ARGUMENTS = array(TOKENS, WIDTH), array(WIDTH, HIDDEN), array(HIDDEN, WIDTH)
HIDDEN_BYTES = 2 * TOKENS * HIDDEN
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


def _times_reciprocal(x):
    weights = jnp.exp(x)
    return jnp.reciprocal(weights.sum(-1, keepdims=True)) * weights


def _square(function):
    """On square arrays, a sum along the wrong axis still fits."""
    return lambda x: function(x[:, : len(x)]) @ x


own_relu = jax.custom_jvp(jax.nn.relu)
own_relu.defjvps(lambda dx, y, x: dx)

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
    "softmax by hand": (
        lambda x: (e := jnp.exp(x - x.max(-1, keepdims=True))) / e.sum(-1)[:, None],
        "softmax(x",
    ),
    "softmax with a reciprocal": (_times_reciprocal, "softmax(x"),
    "softmax from logsumexp": (
        lambda x: jnp.exp(x - jax.nn.logsumexp(x, -1, keepdims=True)),
        "softmax(x",
    ),
    "log_softmax from logsumexp": (lambda x: x - jax.nn.logsumexp(x, 0), "log_softmax(x, axis=0"),
    "softmax mapped over columns": (jax.vmap(jax.nn.softmax, 1, 1), "softmax(x"),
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
    "own rule around relu": lambda x: own_relu(x) * (x + 1),
    "sums across the rows": _square(lambda x: (e := jnp.exp(x)) / e.sum(-1)),
    "sums of the transpose": _square(lambda x: (e := jnp.exp(x)) / e.T.sum(-1, keepdims=True)),
    "stopped sums": lambda x: (e := jnp.exp(x)) / lax.stop_gradient(e.sum(-1, keepdims=True)),
    "two shifts": lambda x: jnp.exp(x - 1) / jnp.exp(x - 2).sum(-1, keepdims=True),
    "a mask on the sums alone": lambda x: (e := jnp.exp(x)) / e.sum(-1, keepdims=True, where=x < 9),
}


def normal(*shapes, dtype="float32", seed=0):
    random = np.random.default_rng(seed)
    return jax.device_put([random.normal(size=s).astype(jnp.dtype(dtype)) for s in shapes])


def between_products(activation):
    return lambda x, first, second: activation(x @ first) @ second


def kept_bytes(function, *arguments):
    """What JAX hands from the forward pass to the backward pass."""
    kept = jax.tree.leaves(jax.eval_shape(lambda *a: jax.vjp(function, *a)[1], *arguments))
    return sum(each.size * each.dtype.itemsize for each in kept)


def scanned(block, trips=8):
    def function(x, *weights):
        stacked = [jnp.stack([w] * trips) for w in weights]
        return lax.scan(lambda h, w: (h + block(h, *w), None), x, stacked)[0]

    return function


def dropout(x):
    return jnp.where(jax.random.bernoulli(jax.random.key(0), 0.5, x.shape), 2 * x, 0)


def replacements(function, *args):
    return [place.replacement for place in jaxacts.explain(function, *args) if place.replacement]


def value_and_gradients(function, *args):
    """With a fixed, uneven cotangent, for every floating-point argument."""
    y, pullback = jax.vjp(function, *args)
    dy = np.cos(np.arange(y.size)).reshape(y.shape).astype(y.dtype)
    gradients = jax.tree.leaves(pullback(jnp.zeros_like(y) + dy))
    return [y, *(g for g in gradients if g.dtype != jax.dtypes.float0)]


def assert_all_the_same(cases, tolerance=2e-5, **settings):
    """Compiles one program for a dict of functions with their arguments.

    It compares values, gradients and their whole types. The tolerance is relative to each array's
    largest element. The originals get constants, so that XLA works most of them out with no code.
    """

    def run(arguments):
        results = {}
        for name, (function, *constants) in cases.items():
            ours = value_and_gradients(jaxacts.optimize(function, **settings), *arguments[name])
            theirs = value_and_gradients(function, *jax.tree.map(jnp.asarray, constants))
            assert str(list(map(jax.typeof, ours))) == str(list(map(jax.typeof, theirs))), name
            results[name] = list(zip(ours, theirs, strict=True))
        return results

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "jaxacts.optimize .* found no")
        results = jax.jit(run)({name: case[1:] for name, case in cases.items()})
    for name, pairs in results.items():
        largest = [
            np.abs(np.nan_to_num(np.asarray(theirs, np.float64))).max() for _, theirs in pairs
        ]
        for (ours, theirs), own in zip(pairs, largest, strict=True):
            ours, theirs = np.asarray(ours, np.float64), np.asarray(theirs, np.float64)
            # A gradient that is 0 in exact arithmetic holds only the rounding of its terms.
            bound = tolerance * (own if own > 1e-6 * max(largest) else max(largest))
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=bound, err_msg=str(name))


def assert_same_results(function, *args, **settings):
    assert_all_the_same({"": (function, *args)}, **settings)
