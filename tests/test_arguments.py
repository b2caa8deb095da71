"""Errors, `options`, the environment variables and `get`."""

import inspect
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxacts
from jaxacts._exports import PUBLISHED
from tests.support.tools import assert_close, normal, residuals

X = normal((4, 6))
LABELS = np.arange(4)
loss = jaxacts.softmax_cross_entropy_with_integer_labels

WRONG_CALLS = [
    (lambda: jaxacts.relu(X, save="both"), ValueError, "save must be one of 'input', 'output'"),
    (lambda: jaxacts.relu(X, save=True), TypeError, "save must be one of"),
    (
        lambda: jaxacts.relu(X, implementation="gpu"),
        ValueError,
        "implementation must be one of 'cuda'",
    ),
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
    (lambda: jaxacts.swiglu(X, X, bias=X[0]), ValueError, "bias needs gate and up in one"),
    (lambda: jaxacts.swiglu(X, save="output"), ValueError, "save='output' is not possible"),
    (lambda: jaxacts.gated(X, activation="softmax"), ValueError, "activation must be one of"),
    (lambda: jaxacts.gated(X, activation=jax.nn.silu), TypeError, "elementwise jaxacts function"),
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
    with pytest.raises(error, match=message):
        call()


@pytest.fixture(autouse=True)
def _on_the_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


def runs(function, x=X):
    """The implementation in a function's program."""
    text = jax.jit(function).lower(x).as_text()
    return next((name for name in ("cpu", "cuda") if f"@jaxacts_{name}_" in text), "reference")


def has_mask(function):
    return len(residuals(function, X)) == 2


def test_names_may_have_any_case_and_spaces():
    assert jaxacts.get(" Leaky_ReLU\n") is jaxacts.leaky_relu
    assert (
        runs(lambda x: jaxacts.gated(x, activation=" GELU", save="Input ", implementation=" CPU"))
        == "cpu"
    )


def test_a_demand_for_another_platform_fails_at_compilation():
    with pytest.raises(ValueError, match=r"'cuda' is not possible: it runs on an NVIDIA GPU.*cpu"):
        jaxacts.relu(X, implementation="cuda")


def test_argument_beats_context_beats_variable(monkeypatch):
    assert not has_mask(jaxacts.gelu)
    monkeypatch.setenv("JAXACTS_SAVE", " Output")
    monkeypatch.setenv("JAXACTS_IMPLEMENTATION", "cpu")
    assert has_mask(jaxacts.gelu) and runs(lambda x: jaxacts.gelu(x)) == "cpu"
    with jaxacts.options(save="input"), jaxacts.options(implementation="reference"):
        assert not has_mask(jaxacts.gelu) and runs(jaxacts.gelu) == "reference"
        assert has_mask(lambda x: jaxacts.gelu(x, save="output"))
        assert runs(lambda x: jaxacts.gelu(x, implementation="cpu")) == "cpu"


def test_a_wrong_variable_is_named_and_an_empty_one_is_unset(monkeypatch):
    monkeypatch.setenv("JAXACTS_SAVE", "")
    assert not has_mask(jaxacts.gelu)
    monkeypatch.setenv("JAXACTS_IMPLEMENTATION", "fast")
    with pytest.raises(ValueError, match="JAXACTS_IMPLEMENTATION must be one of"):
        jaxacts.gelu(X)


def test_a_preference_that_cannot_be_followed_gives_the_default():
    with jaxacts.options(save="output", implementation="cuda"):
        assert runs(jaxacts.sin) == "reference"
        assert_close(jax.grad(jaxacts.sin)(1.0), np.cos(1.0))
        assert_close(jax.grad(jaxacts.elu)(-1.0, -1.0), -np.exp(-1.0))
        assert jaxacts.swiglu(X).shape == (4, 3)
    with jaxacts.options(implementation="cpu"):
        assert runs(jaxacts.relu, LABELS) == "reference"


def test_a_context_retraces_and_is_restored():
    jitted = jax.jit(lambda x: jaxacts.gelu(x))
    assert not has_mask(jitted)
    with pytest.raises(ZeroDivisionError), jaxacts.options(save="output"):
        assert has_mask(jitted)
        raise ZeroDivisionError
    assert not has_mask(jitted)


def test_threads_do_not_share_options(implementation):
    x, device = normal((64, 200)), jax.config.jax_default_device
    jitted = jax.jit(lambda x, slope: jaxacts.swish(x, slope), static_argnums=1)
    settings = [(save, beta) for save in ("input", "output") for beta in (0.5, 1.5)]
    together = threading.Barrier(len(settings), timeout=120)

    def work(save, beta):
        with jax.default_device(device), jaxacts.options(save=save, implementation=implementation):
            together.wait()
            for _ in range(10):
                y, pullback = jax.vjp(lambda x: jitted(x, beta), x)
                assert len(jax.tree.leaves(pullback)) == (2 if save == "output" else 1)
                assert_close(y, x / (1 + np.exp(-beta * x)))

    with ThreadPoolExecutor(len(settings)) as pool:
        list(pool.map(work, *zip(*settings, strict=True)))


@pytest.mark.parametrize("name", PUBLISHED["jaxacts"])
def test_signatures_and_pickling(name):
    ours, reference = getattr(jaxacts, name), getattr(jaxacts.reference, name)
    *mathematical, save, implementation = inspect.signature(ours).parameters.values()
    assert mathematical == list(inspect.signature(reference).parameters.values())
    assert [(p.name, p.kind, p.default) for p in (save, implementation)] == [
        (setting, save.KEYWORD_ONLY, None) for setting in ("save", "implementation")
    ]
    if hasattr(jax.nn, name) and name != "tanh":
        theirs = inspect.signature(getattr(jax.nn, name)).parameters.values()
        assert [(p.name, p.default) for p in theirs] == [
            (p.name, p.default) for p in mathematical[: len(theirs)]
        ]
    for function in (ours, reference):
        assert pickle.loads(pickle.dumps(function)) is function
        assert b"._" not in pickle.dumps(function)
