"""Every wrong argument gets an error that names it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxacts
from tests.support.tools import normal

X = normal((4, 6))
LABELS = np.arange(4)
loss = jaxacts.softmax_cross_entropy_with_integer_labels

WRONG_CALLS = [
    (lambda: jaxacts.relu(X, save="both"), ValueError, "save must be one of 'input', 'output'"),
    (lambda: jaxacts.relu(X, save=True), TypeError, "save must be one of"),
    (
        lambda: jaxacts.relu(X, implementation="gpu"),
        ValueError,
        "implementation must be one of 'cuda'.*NVIDIA GPUs are 'cuda'",
    ),
    (lambda: jaxacts.gated(X, activation="gelu_new"), ValueError, r"ACT2FN\['gelu_new'\]"),
    (lambda: jaxacts.gelu(jax.random.key(0)), TypeError, "x must be .* not a random key"),
    (lambda: jaxacts.softmax(np.array(["a"])), TypeError, "x must hold numbers"),
    (lambda: jax.jit(jaxacts.softmax)(X, 0), TypeError, "axis must be known"),
    (lambda: jaxacts.options(save="ouput"), ValueError, "Did you mean 'output'"),
    (lambda: jaxacts.get("geul"), ValueError, "Did you mean 'gelu'"),
    (lambda: jaxacts.get(None), TypeError, "name must be one of"),
    (lambda: jaxacts.relu([1.0]), TypeError, "x must be an array or a number, not list"),
    (lambda: jaxacts.relu("1"), TypeError, "x must be"),
    (lambda: jaxacts.elu(X, "1"), TypeError, "alpha must be"),
    (lambda: jaxacts.elu(X, None), TypeError, "alpha must be"),
    (lambda: jaxacts.elu(X, float("nan")), ValueError, "alpha must be a number, not NaN"),
    (lambda: jaxacts.elu(X, np.ones(5)), ValueError, r"alpha \(5,\) cannot be broadcast"),
    (lambda: jaxacts.celu(X, 0), ValueError, "alpha must not be zero"),
    (lambda: jaxacts.gelu(X, "none"), TypeError, "approximate must be True or False"),
    (lambda: jaxacts.brelu(X, 2, 1), ValueError, r"t_min \(2\) must not exceed t_max"),
    (lambda: jaxacts.reference.brelu(X, 2, 1), ValueError, "t_min"),
    (lambda: jaxacts.softshrink(X, -1), ValueError, "lambda_ must not be negative"),
    (lambda: jaxacts.softshrink(X, jnp.array(-1.0)), ValueError, "lambda_ must not be negative"),
    (lambda: jaxacts.squareplus(X, -1), ValueError, "b must not be negative"),
    (lambda: jaxacts.relu6(X, -1), ValueError, "threshold must not be negative"),
    (lambda: jaxacts.softshrink(X + 1j), TypeError, "not defined for x of dtype complex64"),
    (
        lambda: jaxacts.relu(LABELS, implementation="cpu"),
        ValueError,
        "'cpu' is not possible.*int32",
    ),
    (lambda: jaxacts.elu(X, X, implementation="cpu"), ValueError, "a parameter is a JAX array"),
    (lambda: jaxacts.elu(X, X, save="output"), ValueError, "a parameter is a JAX array"),
    (lambda: jaxacts.gelu(X, bias=X[:, 0]), ValueError, r"bias.*\(4,\).*\(4, 6\)"),
    (lambda: jaxacts.gelu(X, bias=X[:1]), ValueError, r"bias must be 1-D"),
    (lambda: jaxacts.swiglu(X[:, :5]), ValueError, r"\(4, 5\).*must be even"),
    (lambda: jaxacts.swiglu(X, X[:2]), ValueError, r"\(4, 6\) and \(2, 6\)"),
    (lambda: jaxacts.swiglu(X, X, bias=X[0]), ValueError, "bias must be a pair"),
    (lambda: jaxacts.swiglu(X, X, bias=(X[0], X[0, 1:])), ValueError, r"bias must be 1-D.*\(5,\)"),
    (
        lambda: jaxacts.gated(X, X, jnp.arctan, save="output"),
        ValueError,
        "'output' is not possible",
    ),
    (lambda: jaxacts.clamped_swiglu(X, limit=-1), ValueError, "limit must not be negative"),
    (lambda: jaxacts.clamped_swiglu(X, alpha=np.nan), ValueError, "alpha must be a number"),
    (lambda: jaxacts.gated(X, activation="softmax"), ValueError, "activation must be one of"),
    (lambda: jaxacts.glu(X, 2), ValueError, "axis 2 is out of range"),
    (lambda: jaxacts.prelu(X, X[:, 0]), ValueError, r"slope.*\(4,\).*\(4, 6\)"),
    (lambda: jaxacts.prelu(X, 0.1, save="output"), ValueError, "save='output' is not possible"),
    (lambda: jaxacts.softmax(X, -3), ValueError, "axis -3 is out of range"),
    (lambda: jaxacts.softmax(X, (1, -1)), ValueError, "twice"),
    (lambda: jaxacts.softmax(X, 1.0), TypeError, "axis must be an integer"),
    (lambda: jaxacts.softmax(X, where=X), TypeError, "where must be boolean"),
    (lambda: jaxacts.softmax(X, where=X.T > 0), ValueError, r"where of shape \(6, 4\)"),
    (lambda: loss(X, X[:, 0]), TypeError, "labels must be integers"),
    (lambda: loss(X, LABELS[:3]), ValueError, r"labels must have shape \(4,\)"),
    (lambda: loss(X[:, :0], LABELS), ValueError, "classes"),
    (lambda: loss(X, LABELS, ignore_index=0.5), TypeError, "ignore_index must be an integer"),
    (lambda: loss(X, LABELS, save="output"), ValueError, "save='output' is not possible"),
]


@pytest.mark.parametrize("call, error, message", WRONG_CALLS, ids=[m for *_, m in WRONG_CALLS])
def test_a_wrong_argument_is_named(call, error, message):
    with jax.default_device(jax.devices("cpu")[0]), pytest.raises(error, match=message):
        call()
