"""Forward mode, second derivatives, vmap and checkpoint, against the formulas in jax.numpy."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxacts
from tests.support.tools import assert_close, folded, normal, slow_but

pytestmark = [pytest.mark.usefixtures("x64"), pytest.mark.leaves_out("emulator")]

X, WEIGHTS = normal((3, 4), np.float64, scale=1), normal((4, 11), np.float64, seed=1, scale=1)
LABELS, WHERE = np.array([0, 10, 4]), np.arange(11)[None] != 2
OPTIONS = {"label_smoothing": 0.1, "z_loss": 0.01, "softcap": 4.0, "where": WHERE}


def formula(logits):
    z = 4 * jnp.tanh(logits / 4)
    log_sum = jax.nn.logsumexp(z, -1, where=WHERE)
    return (
        log_sum - 0.9 * z[np.arange(3), LABELS] - 0.1 * z.mean(-1, where=WHERE) + 0.01 * log_sum**2
    )


def statistics(module, x, w):
    options = {"temperature": 1 + w[0, 0] ** 2, "where": WHERE}
    found = module.linear_softmax_statistics(x, w, LABELS, softcap=4.0, **options)
    kl = module.linear_kl_divergence(x, w, x[:, :2], w[2:], **options)
    return found.log_prob + 2 * found.entropy + found.logsumexp / 2 + kl


# Each is jaxacts's function of x and the weights, and then the same in jax.numpy.
PAIRS = {
    "labels": (
        lambda x, w: jaxacts.softmax_cross_entropy_with_integer_labels(x @ w, LABELS, **OPTIONS),
        lambda x, w: formula(x @ w),
    ),
    "linear": (
        lambda x, w: jaxacts.linear_softmax_cross_entropy(
            x, w, LABELS, bias=w[0], chunk_size=4, **OPTIONS
        ),
        lambda x, w: formula(x @ w + w[0]),
    ),
    "tied": (
        lambda x, w: jaxacts.linear_softmax_cross_entropy(
            x, (w.T + 1).T, LABELS, chunk_size=4, **OPTIONS
        ),
        lambda x, w: formula(x @ (w + 1)),
    ),
    "statistics": (
        lambda x, w: statistics(jaxacts, x, w),
        lambda x, w: statistics(jaxacts.reference, x, w),
    ),
    "targets": (
        lambda x, w: jaxacts.softmax_cross_entropy(x @ w, w[:3] ** 2),
        lambda x, w: -(w[:3] ** 2 * jax.nn.log_softmax(x @ w)).sum(-1),
    ),
    "logsumexp": (
        lambda x, w: jaxacts.logsumexp(x @ w, -1),
        lambda x, w: jax.nn.logsumexp(x @ w, -1),
    ),
}


def gradient(f):
    return jax.grad(lambda *args: jnp.sin(f(*args)).sum(), (0, 1))


def along_both(f):
    return lambda x, w: jax.jvp(f, (x, w), (x[::-1], w[::-1]))


def stacked(array):
    return jnp.stack([array, 0.5 - array])


TRANSFORMS = {
    "jvp": along_both,
    "forward over reverse": lambda f: along_both(gradient(f)),
    "reverse over reverse": lambda f: gradient(
        lambda x, w: gradient(f)(x, w)[0] @ gradient(f)(x, w)[1]
    ),
    "checkpoint": lambda f: gradient(jax.checkpoint(f)),
    "gradient of vmap": lambda f: gradient(lambda x, w: jax.vmap(f, (0, None))(stacked(x), w)),
    "vmap of gradient": lambda f: lambda x, w: jax.vmap(gradient(f), (0, None))(stacked(x), w),
    "vmap over weights": lambda f: gradient(
        lambda x, w: jax.vmap(jax.vmap(f, (None, 0)), (0, None))(stacked(x), stacked(w))
    ),
}


# The linear loss has rules of its own for each, and the others share theirs.
CASES = [
    ("linear", ("vmap of gradient", "gradient of vmap")),
    ("linear", ("jvp", "checkpoint", "forward over reverse", "reverse over reverse")),
    ("linear", ("vmap over weights",)),
    ("labels", ("forward over reverse", "reverse over reverse", "vmap over weights")),
    ("tied", ("forward over reverse", "vmap of gradient")),
    ("statistics", ("forward over reverse", "jvp", "vmap of gradient")),
    ("targets", ("forward over reverse", "jvp")),
    ("logsumexp", ("forward over reverse", "gradient of vmap")),
]


@pytest.mark.parametrize("function, transforms", slow_but(CASES[:1], CASES), ids=str)
@pytest.mark.kernels
def test_transforms(function, transforms, implementation):
    def run(f, x, w):
        return {name: TRANSFORMS[name](f)(x, w) for name in transforms}

    ours, theirs = (partial(run, f) for f in PAIRS[function])
    with jaxacts.options(implementation=implementation):
        assert_close(jax.jit(ours)(X, WEIGHTS), folded(theirs, X, WEIGHTS), rtol=1e-9, atol=1e-11)


def test_the_curvature_of_a_confident_row():
    loss = partial(jaxacts.softmax_cross_entropy_with_integer_labels, labels=0)
    want = np.exp(-40) * np.array([[1, -1], [-1, 1]])
    assert_close(jax.jit(jax.hessian(loss))(np.array([40, 0], np.float32)), want, rtol=1e-5, atol=0)
